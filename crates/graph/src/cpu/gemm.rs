//! Products with weights, as two tasks: one packs the input, and one multiplies it with a panel of
//! weights for each tile.

use std::sync::Arc;

use conv::Activation;
use cpu_kernels::{GROUP_ROWS, Isa, PANEL_ROWS, Weights, round_row};

use super::elementwise::{add_to, raise_to};
use crate::host::{Kernel, Tiling};
use crate::op::{Gate, MatMul};
use crate::{Error, Node, NodeId, Tile};

/// A product's tile reads no more packed input than this, so that it stays in the L2 cache.
const TILE_INPUT_BYTES: usize = 512 << 10;
/// Between these bounds: fewer rows would read the weights too often, and more gain nothing.
const TILE_GROUPS: (usize, usize) = (4, 16);

pub(super) fn embed(node: &Node, table: Arc<Weights>) -> Kernel {
    let ids = node.inputs[0];
    Kernel::by_rows(move |inputs, row, output| {
        table.copy_row(inputs.of::<u32>(ids).row(row)[0] as usize, output);
    })
}

pub(super) fn round(isa: Isa, node: &Node) -> Kernel {
    let x = node.inputs[0];
    Kernel::by_rows(move |inputs, row, output| round_row(isa, inputs.of(x).row(row), output))
}

/// With the length of a packed row.
pub(super) fn pack_input(
    isa: Isa,
    node: &Node,
    is_rounded: bool,
    weights: &Weights,
) -> (Kernel, usize) {
    let (x, format, columns) = (node.inputs[0], weights.format(), weights.columns());
    let tiling = Tiling { rows: GROUP_ROWS, ..Tiling::BY_ROWS };
    let kernel = Kernel::new(tiling, move |inputs, tile, _| {
        let (rows, packed) = (tile.rows(), tile.into_whole_rows());
        match is_rounded {
            true => format.pack_rounded(isa, inputs.of(x).rows(rows), columns, packed),
            false => format.pack_inputs(isa, inputs.of(x).rows(rows), columns, packed),
        }
    });
    (kernel, format.packed_input_len(columns))
}

/// `reads` are the packed input, and the residual if there is one. The epilogue gets the sums while
/// they are in the L1 cache.
pub(super) fn multiply(
    isa: Isa,
    MatMul { gate, epilogue, .. }: &MatMul,
    weights: Arc<Weights>,
    reads: &[NodeId],
) -> Result<Kernel, Error> {
    let (packed, residual, gate) = (reads[0], reads.get(1).copied(), *gate);
    let (bias, activation, curve) = (epilogue.read_bias()?, epilogue.activation, epilogue.curve);
    let (rows, columns) =
        (tile_rows(&weights), if gate.is_some() { PANEL_ROWS / 2 } else { PANEL_ROWS });
    let tiling = Tiling { rows, columns, scratch_len: rows * PANEL_ROWS };
    Ok(Kernel::new(tiling, move |inputs, tile, scratch| {
        let (sums, own) = (&mut scratch.as_chunks_mut().0[..tile.rows().len()], tile.columns());
        weights.multiply_panel(isa, own.start / columns, inputs.of(packed).rows(tile.rows()), sums);
        if !bias.is_empty() {
            sums.iter_mut().for_each(|sums| add_to(sums, &bias[own.clone()]));
        }
        if let Some(residual) = residual.map(|residual| inputs.of(residual)) {
            for (sums, row) in sums.iter_mut().zip(tile.rows()) {
                add_to(sums, &residual.row(row)[own.clone()]);
            }
        }
        if activation != Activation::Identity {
            raise_to(sums.as_flattened_mut(), activation.floor());
        }
        if let Some(curve) = curve {
            curve.apply(isa, sums.as_flattened_mut());
        }
        store(isa, gate, sums, tile);
    }))
}

pub(super) fn tile_rows(weights: &Weights) -> usize {
    let row_bytes = weights.format().packed_input_len(weights.columns()) * size_of::<u32>();
    (TILE_INPUT_BYTES / (GROUP_ROWS * row_bytes)).clamp(TILE_GROUPS.0, TILE_GROUPS.1) * GROUP_ROWS
}

pub(super) fn store(isa: Isa, gate: Option<Gate>, sums: &mut [[f32; PANEL_ROWS]], tile: Tile<f32>) {
    if let Some(gate) = gate {
        gate.apply(isa, sums);
    }
    // The outputs are seldom in the cache, and a few wide stores wait for them without stalling the core.
    isa.vectorised(
        #[inline(always)]
        || match gate {
            Some(_) => store_first::<{ PANEL_ROWS / 2 }>(sums, tile),
            None => store_first::<PANEL_ROWS>(sums, tile),
        },
    );
}

#[inline(always)]
fn store_first<const COLUMNS: usize>(sums: &[[f32; PANEL_ROWS]], mut tile: Tile<f32>) {
    for ((_, outputs), sums) in tile.rows_mut().zip(sums) {
        // A copy of known length is a few moves in place of a call.
        match outputs.first_chunk_mut::<COLUMNS>() {
            Some(whole) => whole.copy_from_slice(&sums[..COLUMNS]),
            None => outputs.copy_from_slice(&sums[..outputs.len()]),
        }
    }
}
