//! The kernels with a state. A tile is all rows of some columns, so the rows take effect in their order.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cpu_kernels::{DeltaStep, Isa, silu};

use crate::host::{Kernel, Tiling};
use crate::op::{CausalConvolution, DeltaRule};
use crate::{Error, Inputs, Node, NodeId, States};

const TILE_CHANNELS: usize = 256;
const LINE_BYTES: usize = 64;

/// One tile's part of each state.
struct Cells {
    /// Its memory is taken as it is touched. The cells begin at its first whole cache line.
    floats: Vec<f32>,
    len: usize,
}

/// Never contended, as one thread has each tile.
struct TileStates(Vec<Mutex<Cells>>);

impl TileStates {
    fn new(tiles: usize, cells: usize, len: usize) -> Result<Self, Error> {
        let each = (0..tiles).map(|_| {
            let floats =
                bytemuck::try_zeroed_vec(cells.saturating_mul(len).saturating_add(LINE_BYTES));
            Ok(Mutex::new(Cells {
                floats: floats.map_err(|_| Error::NoRoomFor("the states"))?,
                len,
            }))
        });
        each.collect::<Result<_, _>>().map(Self)
    }

    fn of_tile(&self, tile: usize) -> MutexGuard<'_, Cells> {
        self.0[tile].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cells {
    /// The cell that a row writes, with the state that it goes on from.
    fn for_row(&mut self, inputs: &Inputs, moves: NodeId, row: usize) -> &mut [f32] {
        let [from, to] = [0, 1].map(|at| inputs.of::<u32>(moves).row(row)[at]);
        let first = self.floats.as_ptr().align_offset(LINE_BYTES);
        let range =
            |cell: u32| first + cell as usize * self.len..first + (cell as usize + 1) * self.len;
        let own = range(to);
        if from == States::FRESH {
            self.floats[own.clone()].fill(0.0);
        } else if from != to {
            let source = range(from);
            self.floats.copy_within(source, own.start);
        }
        &mut self.floats[own]
    }
}

pub(super) fn convolve(isa: Isa, node: &Node, layer: &CausalConvolution) -> Result<Kernel, Error> {
    let (x, moves, channels) = (node.inputs[0], node.inputs[1], node.columns());
    let (by_channel, past) = (layer.taps.read_all()?, layer.taps.columns() - 1);
    let of_age = |age| Vec::from_iter(by_channel.iter().skip(age).step_by(past + 1).copied());
    let taps = Vec::from_iter((0..=past).map(of_age));
    let states =
        TileStates::new(channels.div_ceil(TILE_CHANNELS), layer.cells, past * TILE_CHANNELS)?;
    let tiling = Tiling { rows: usize::MAX, columns: TILE_CHANNELS, scratch_len: 0 };
    Ok(Kernel::new::<f32>(tiling, move |inputs, mut tile, _| {
        let own = tile.columns();
        let mut cells = states.of_tile(own.start / TILE_CHANNELS);
        for (row, output) in tile.rows_mut() {
            let (state, new) =
                (cells.for_row(inputs, moves, row), &inputs.of(x).row(row)[own.clone()]);
            output.fill(0.0);
            for (values, taps) in state.chunks(TILE_CHANNELS).chain([new]).zip(&taps) {
                for ((sum, value), tap) in output.iter_mut().zip(values).zip(&taps[own.clone()]) {
                    *sum += value * tap;
                }
            }
            silu(isa, output);
            state.copy_within(TILE_CHANNELS.., 0);
            state[(past - 1) * TILE_CHANNELS..][..new.len()].copy_from_slice(new);
        }
    }))
}

pub(super) fn delta_rule(
    isa: Isa,
    nodes: &[Node],
    node: &Node,
    rule: &DeltaRule,
) -> Result<Kernel, Error> {
    let [queries, keys, values, decays, strengths, moves] =
        std::array::from_fn(|at| node.inputs[at]);
    let (&DeltaRule { key_dim, value_dim, cells, .. }, heads) = (rule, rule.heads());
    let (rates, biases) = (rule.rates.read_all()?, rule.biases.read_all()?);
    let sharers = heads / (nodes[keys].columns() / key_dim);
    let states = TileStates::new(heads, cells, DeltaStep::state_len(key_dim, value_dim))?;
    // An RMS norm with these gains gives the lengths that are wanted.
    let len = key_dim as f32;
    let gains = [1.0 / len, 1.0 / len.sqrt()].map(|gain| vec![gain; key_dim]);
    let tiling = Tiling { rows: usize::MAX, columns: value_dim, scratch_len: 2 * key_dim };
    Ok(Kernel::new(tiling, move |inputs, mut tile, scratch| {
        let (own, (query, key)) = (tile.columns(), scratch[..2 * key_dim].split_at_mut(key_dim));
        let head = own.start / value_dim;
        let mut cells = states.of_tile(head);
        for (row, output) in tile.rows_mut() {
            for (tensor, gains, normed) in
                [(queries, &gains[0], &mut *query), (keys, &gains[1], &mut *key)]
            {
                let raw = &inputs.of(tensor).row(row)[head / sharers * key_dim..][..key_dim];
                cpu_kernels::rms_norm(isa, raw, gains, DeltaRule::EPSILON / len, normed);
            }
            let [decay, strength] =
                [decays, strengths].map(|it| inputs.of::<f32>(it).row(row)[head]);
            let decay = (rates[head] * softplus(decay + biases[head])).exp();
            let (value, strength) =
                (&inputs.of(values).row(row)[own.clone()], 1.0 / (1.0 + (-strength).exp()));
            DeltaStep { query, key, value, decay, strength }.apply(
                isa,
                cells.for_row(inputs, moves, row),
                output,
            );
        }
    }))
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
