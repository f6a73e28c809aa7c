//! A mixture of experts. A row and one of its choices make a *pair*. The pairs are sorted by expert and cut
//! into runs, so that each expert's weights are read once for all its rows, and those of others not at all.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use cpu_kernels::{GROUP_ROWS, Isa, PANEL_ROWS, Weights, rounded_len};

use super::elementwise::add_to;
use super::gemm;
use super::memory::{Runs, Slot, TileTask};
use crate::host::{Kernel, Tiling};
use crate::op::{Experts, Routing};
use crate::{Error, Inputs, Node, NodeId, Parameter};

pub(super) fn route(node: &Node, routing: &Routing) -> Result<Kernel, Error> {
    let (scores, &Routing { chosen, normalises, .. }) = (node.inputs[0], routing);
    let gains = routing.gains.as_ref().map(Parameter::read_all).transpose()?;
    Ok(Kernel::by_rows(move |inputs, row, output: &mut [f32]| {
        let (scores, (experts, best)) =
            (inputs.of::<f32>(scores).row(row), output.split_at_mut(chosen));
        for (expert, score) in scores.iter().enumerate() {
            let mut at = expert.min(chosen);
            while at > 0 && score.total_cmp(&best[at - 1]).is_gt() {
                at -= 1;
            }
            if at < chosen {
                best.copy_within(at..chosen - 1, at + 1);
                experts.copy_within(at..chosen - 1, at + 1);
                (experts[at], best[at]) = (expert as f32, *score);
            }
        }
        let (largest, rivals) = (best[0], if normalises { &*best } else { scores });
        let total: f32 = rivals.iter().map(|score| (score - largest).exp()).sum();
        for (weight, &expert) in best.iter_mut().zip(&*experts) {
            let gain = gains.as_ref().map_or(1.0, |gains| gains[expert as usize]);
            *weight = (*weight - largest).exp() / total * gain;
        }
    }))
}

/// A row of the table that sorts the pairs. There are as many as pairs, and so at least as many as runs.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Entry {
    /// Of the run with this number, as [`Runs`] wants it.
    run_end: u32,
    /// At this place in the sorted order.
    pair: u32,
    expert: u32,
    /// Of the pair with this number.
    place: u32,
}

fn entries<'a>(inputs: &'a Inputs, table: NodeId) -> &'a [Entry] {
    cast_slice(inputs.of::<u32>(table).all())
}

/// The tasks of the node `id`, which has these `weights` for each expert. `add_slot` gives a place to each
/// tensor between them.
pub(super) fn tasks(
    isa: Isa,
    (nodes, id): (&[Node], NodeId),
    experts: &Experts,
    weights: Vec<Arc<Weights>>,
    mut add_slot: impl FnMut(Slot) -> NodeId,
) -> Result<Vec<TileTask>, Error> {
    let (node, format, inputs) = (&nodes[id], experts.format(), experts.inputs());
    let (mut x, routes, mut is_rounded) =
        (node.inputs[0], node.inputs[1], node.takes_rounded(nodes));
    let for_pairs = |columns| Slot { columns, repeats: experts.chosen, ..Slot::of(node) };
    let [table, packed, sums] =
        [size_of::<Entry>() / 4, format.packed_input_len(inputs), experts.outputs.len()]
            .map(|columns| add_slot(for_pairs(columns)));
    let run_rows = gemm::tile_rows(&weights[0]);
    let runs = Some(Runs { table, groups: experts.count });

    let mut tasks = vec![TileTask::new(sort(experts, routes, run_rows), vec![routes], table)];
    // Several experts take each row, and should not each round it.
    if format.rounds_inputs() && !is_rounded && !experts.combines {
        let rounded = add_slot(Slot { columns: rounded_len(inputs), ..Slot::of(node) });
        tasks.push(TileTask::new(gemm::round(isa, node), vec![x], rounded));
        (x, is_rounded) = (rounded, true);
    }
    let packing = pack(isa, experts, [x, table], is_rounded, run_rows);
    let product = multiply(isa, experts, weights, [packed, table], run_rows)?;
    let finish = if experts.combines { combine } else { spread };
    tasks.extend([
        TileTask { runs, ..TileTask::new(packing, vec![x, table], packed) },
        TileTask { runs, ..TileTask::new(product, vec![packed, table], sums) },
        TileTask::new(finish(experts.chosen, [sums, table, routes]), vec![sums, table, routes], id),
    ]);
    Ok(tasks)
}

fn sort(&Experts { count, chosen, .. }: &Experts, routes: NodeId, run_rows: usize) -> Kernel {
    let tiling = Tiling { rows: usize::MAX, scratch_len: count, ..Tiling::BY_ROWS };
    Kernel::new::<u32>(tiling, move |inputs, tile, scratch| {
        let table: &mut [Entry] = cast_slice_mut(tile.into_whole_rows());
        let rows = inputs.of::<f32>(routes).all().chunks(2 * chosen);
        let choices = rows.flat_map(|row| &row[..chosen]).map(|&expert| expert as usize);
        let next_places: &mut [u32] = cast_slice_mut(&mut scratch[..count]);
        next_places.fill(0);
        choices.clone().for_each(|expert| next_places[expert] += 1);

        let (mut end, mut runs) = (0, 0);
        for next in &mut *next_places {
            let (start, pairs) = (end, *next);
            while end < start + pairs {
                end = (end + run_rows as u32).min(start + pairs);
                (table[runs].run_end, runs) = (end, runs + 1);
            }
            *next = start;
        }
        table[runs..].iter_mut().for_each(|entry| entry.run_end = end);
        for (pair, expert) in choices.enumerate() {
            let place = next_places[expert];
            next_places[expert] += 1;
            (table[place as usize].pair, table[place as usize].expert) =
                (pair as u32, expert as u32);
            table[pair].place = place;
        }
    })
}

fn pack(
    isa: Isa,
    experts: &Experts,
    [x, table]: [NodeId; 2],
    is_rounded: bool,
    rows: usize,
) -> Kernel {
    let (format, columns, &Experts { chosen, combines, .. }) =
        (experts.format(), experts.inputs(), experts);
    let words = |columns| if is_rounded { rounded_len(columns) } else { columns };
    let (len, block, packed_len) =
        (words(columns), words(Experts::BLOCK), format.packed_input_len(columns));
    let tiling = Tiling { rows, scratch_len: GROUP_ROWS * len, ..Tiling::BY_ROWS };
    Kernel::new::<u32>(tiling, move |inputs, tile, scratch| {
        let (x, groups) =
            (inputs.of::<u32>(x), entries(inputs, table)[tile.rows()].chunks(GROUP_ROWS));
        for (group, packed) in
            groups.zip(tile.into_whole_rows().chunks_mut(GROUP_ROWS * packed_len))
        {
            let gathered: &mut [u32] = cast_slice_mut(&mut scratch[..group.len() * len]);
            for (vector, &Entry { pair, .. }) in gathered.chunks_mut(len).zip(group) {
                let (row, choice) = (x.row(pair as usize / chosen), pair as usize % chosen);
                if !combines {
                    vector.copy_from_slice(row);
                    continue;
                }
                for (part, all) in vector.chunks_mut(block).zip(row.chunks(chosen * block)) {
                    part.copy_from_slice(&all[choice * block..][..part.len()]);
                }
            }
            match is_rounded {
                true => format.pack_rounded(isa, gathered, columns, packed),
                false => format.pack_inputs(isa, cast_slice(gathered), columns, packed),
            }
        }
    })
}

fn multiply(
    isa: Isa,
    experts: &Experts,
    weights: Vec<Arc<Weights>>,
    [packed, table]: [NodeId; 2],
    rows: usize,
) -> Result<Kernel, Error> {
    let biases = experts.biases.iter().map(Parameter::read_all).collect::<Result<Vec<_>, _>>()?;
    let (gate, all_outputs, first_output) =
        (experts.gate, experts.all_outputs(), experts.outputs.start);
    let columns = PANEL_ROWS / experts.weights.len();
    Ok(Kernel::new(
        Tiling { rows, columns, scratch_len: rows * PANEL_ROWS },
        move |inputs, tile, scratch| {
            let (sums, own) = (&mut scratch.as_chunks_mut().0[..tile.rows().len()], tile.columns());
            let expert = entries(inputs, table)[tile.rows().start].expert as usize;
            let packed = inputs.of(packed).rows(tile.rows());
            weights[expert].multiply_panel(isa, own.start / columns, packed, sums);
            for (part, bias) in biases.iter().enumerate() {
                let bias = &bias[expert * all_outputs + first_output..][own.clone()];
                sums.iter_mut().for_each(|sums| add_to(&mut sums[part * columns..], bias));
            }
            gemm::store(isa, gate, sums, tile);
        },
    ))
}

fn spread(chosen: usize, [sums, table, _]: [NodeId; 3]) -> Kernel {
    Kernel::by_rows::<f32>(move |inputs, row, output| {
        let blocks = output.as_chunks_mut::<{ Experts::BLOCK }>().0;
        for (choice, entry) in entries(inputs, table)[row * chosen..][..chosen].iter().enumerate() {
            let (whole, rest) = inputs.of(sums).row(entry.place as usize).as_chunks();
            let mut own = blocks[choice..].iter_mut().step_by(chosen);
            whole.iter().zip(&mut own).for_each(|(sums, block)| *block = *sums);
            if let Some(last) = own.next() {
                last.fill(0.0);
                last[..rest.len()].copy_from_slice(rest);
            }
        }
    })
}

/// In the order of a row's choices, which no other row has a say in.
fn combine(chosen: usize, [sums, table, routes]: [NodeId; 3]) -> Kernel {
    Kernel::by_rows::<f32>(move |inputs, row, output| {
        output.fill(0.0);
        let weights = &inputs.of::<f32>(routes).row(row)[chosen..];
        for (entry, weight) in entries(inputs, table)[row * chosen..].iter().zip(weights) {
            let terms = inputs.of::<f32>(sums).row(entry.place as usize);
            output.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
        }
    })
}
