//! How weights and inputs lie in memory, and the innermost step of their product.
//!
//! A matrix of weights is cut into *panels* of 32 rows, and each panel into *blocks* of 32 columns,
//! stored in that order: a product reads one straight run of memory. Inputs are packed in *groups*
//! of up to 12 rows, block by block, with the group's rows side by side. Edges are padded with
//! zeros. A new format is one more [`WeightBlock`]; it inherits the tiling.

mod float;
mod q8_0;

use bytemuck::Pod;

pub(crate) use self::float::{Bf16Column, F16Column, F32Column, FloatBlock};
pub(crate) use self::q8_0::Q8Block;
use crate::prefetch::Prefetch;
use crate::simd::{LANES, Simd};

/// The rows of weights in a panel: the outputs that one product call computes for each input.
pub const PANEL_ROWS: usize = 2 * LANES;
/// The input rows that are packed together. Multiples of it fill the register tiles best.
pub const GROUP_ROWS: usize = 12;
pub(crate) const BLOCK_COLUMNS: usize = 32;

/// One row's share of a block.
pub(crate) type BlockRow = [f32; BLOCK_COLUMNS];

/// `ROWS` inputs by `VECTORS` vectors of outputs, held in registers.
pub(crate) type Sums<S, const VECTORS: usize, const ROWS: usize> =
    [[<S as Simd>::F32; VECTORS]; ROWS];

pub(crate) trait WeightBlock: Pod {
    type Input: InputBlock;

    /// The most input rows in a tile, for a processor with so many registers.
    fn tile_rows(registers: usize) -> usize;

    fn set_row(&mut self, row: usize, values: &BlockRow);

    fn row(&self, row: usize) -> BlockRow;

    /// Adds the block's products to `sums`, for the panel's vectors from `first_vector` on. What
    /// is done to one sum must not depend on `VECTORS` or `ROWS`.
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        first_vector: usize,
        inputs: &[Self::Input; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    );
}

pub(crate) trait InputBlock: Pod {
    fn encode(values: &BlockRow) -> Self;
}

/// Passes each block of `row` to `visit`, with its index. The last is padded with zeros.
#[inline(always)]
pub(crate) fn for_each_block(row: &[f32], mut visit: impl FnMut(usize, &BlockRow)) {
    let (whole, rest) = row.as_chunks();
    for (index, block) in whole.iter().enumerate() {
        visit(index, block);
    }
    if !rest.is_empty() {
        let mut last = [0.0; BLOCK_COLUMNS];
        last[..rest.len()].copy_from_slice(rest);
        visit(whole.len(), &last);
    }
}

/// Packs rows of `columns` values, group by group.
#[inline(always)]
pub(crate) fn pack_inputs<I: InputBlock>(rows: &[f32], columns: usize, packed: &mut [I]) {
    let blocks = columns.div_ceil(BLOCK_COLUMNS);
    let groups = rows.chunks(GROUP_ROWS * columns).zip(packed.chunks_mut(GROUP_ROWS * blocks));
    for (rows, packed) in groups {
        let group_rows = rows.len() / columns;
        for (row, values) in rows.chunks(columns).enumerate() {
            for_each_block(
                values,
                #[inline(always)]
                |block, values| packed[block * group_rows + row] = I::encode(values),
            );
        }
    }
}
