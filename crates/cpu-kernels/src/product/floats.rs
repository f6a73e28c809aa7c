//! Products with float weights, in tiles whose sums stay in registers.

use std::marker::PhantomData;

use super::{Accumulate, Multiply, Panel, PanelProduct};
use crate::blocks::{
    BLOCK_COLUMNS, BlockRow, Column, FloatBlock, GROUP_ROWS, PANEL_ROWS, each_quad,
};
use crate::prefetch::{Prefetch, STEP_BYTES, lead};
use crate::simd::{Kernel, LANES, Simd};

/// A tile of so many rows or more computes for longer than its weights take to arrive.
const BUSY_ROWS: usize = 3;
/// So much of a panel stays in the L1 cache, while all tiles pass over it.
const PART_BYTES: usize = 24 << 10;

impl<C: Column> Multiply for FloatBlock<C> {
    type Input = BlockRow;

    const SLABS: usize = 1;
    const IN_BYTES: bool = false;

    #[inline(always)]
    fn multiply<S: Simd, P: Panel<Self>>(simd: S, product: PanelProduct<Self, P>) {
        let PanelProduct { panel, inputs, sums } = product;
        let (slabs, passes) = (panel.block_count(), passes::<S>(sums.len()));
        let parts = if passes > 1 { slabs.div_ceil(PART_BYTES / size_of::<Self>()) } else { 1 };
        let lead = if passes > 1 { PART_BYTES } else { lead(simd) };
        let ahead = &mut panel.ahead(lead, passes.max(1) * size_of::<Self>() / STEP_BYTES);

        let mut first = 0;
        for part in 0..parts {
            let len = (slabs + part) / parts;
            for (group, sums) in sums.chunks_mut(GROUP_ROWS).enumerate() {
                let (group_rows, mut first_row) = (sums.len(), 0);
                let inputs = &inputs[group * GROUP_ROWS * slabs + first * group_rows..];
                for rows in tile_sizes::<S>(group_rows) {
                    let tile = Tile::<C, P> {
                        panel: panel.part(first, len),
                        column: PhantomData,
                        inputs: &inputs[first_row..],
                        group_rows,
                        sums: &mut sums[first_row..],
                        goes_on: part > 0,
                    };
                    // The constants keep the sizes that never run from being compiled.
                    match rows {
                        12 if const { most_rows::<S>() >= 12 } => {
                            tile.of_rows::<S, 12>(simd, ahead);
                        }
                        6 if const { most_rows::<S>() >= 6 } => tile.of_rows::<S, 6>(simd, ahead),
                        5 if const { most_rows::<S>() >= 5 } => tile.of_rows::<S, 5>(simd, ahead),
                        4 if const { most_rows::<S>() >= 4 } => tile.of_rows::<S, 4>(simd, ahead),
                        3 if const { most_rows::<S>() >= 3 } => tile.of_rows::<S, 3>(simd, ahead),
                        2 => tile.of_rows::<S, 2>(simd, ahead),
                        1 => tile.of_rows::<S, 1>(simd, ahead),
                        _ => unreachable!("no tile has {rows} rows"),
                    }
                    first_row += rows;
                }
            }
            first += len;
        }
    }
}

/// Cuts a group's rows into as few tiles as can be. They get even sizes, because a small one would wait for
/// memory, or for its own results.
#[inline(always)]
fn tile_sizes<S: Simd>(rows: usize) -> impl Iterator<Item = usize> {
    // No tile has 7 to 11 rows.
    let tiles = rows.div_ceil(most_rows::<S>().min(if rows < 12 { 6 } else { 12 }));
    (0..tiles).map(move |tile| (rows + tile) / tiles)
}

/// How many passes the tiles of so many rows make over their panel.
#[inline(always)]
fn passes<S: Simd>(rows: usize) -> usize {
    let of_group = |rows| -> usize {
        tile_sizes::<S>(rows).map(|rows| if spans_panel::<S>(rows) { 1 } else { 2 }).sum()
    };
    rows / GROUP_ROWS * of_group(GROUP_ROWS) + of_group(rows % GROUP_ROWS)
}

const fn most_rows<S: Simd>() -> usize {
    match S::REGISTERS {
        32.. => 12,
        8.. => 6,
        _ => 2,
    }
}

/// Whether the registers hold a tile of both of a panel's vectors. If not, it takes two passes.
#[inline(always)]
const fn spans_panel<S: Simd>(rows: usize) -> bool {
    S::REGISTERS >= 32 || 4 * rows <= S::REGISTERS
}

/// Some rows of one group, and some columns of the panel.
struct Tile<'a, C, P> {
    panel: P,
    column: PhantomData<C>,
    /// From the first row's first slab on.
    inputs: &'a [BlockRow],
    group_rows: usize,
    sums: &'a mut [[f32; PANEL_ROWS]],
    /// Whether `sums` has those of earlier columns.
    goes_on: bool,
}

/// Each size is a function of its own, so that it has the registers to itself.
struct SizedTile<'a, C, P: Panel<FloatBlock<C>>, const ROWS: usize>(
    Tile<'a, C, P>,
    &'a mut P::Ahead,
);

impl<C: Column, P: Panel<FloatBlock<C>>, const ROWS: usize> Kernel for SizedTile<'_, C, P, ROWS> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(mut tile, ahead) = self;
        if const { spans_panel::<S>(ROWS) } {
            tile.pass::<S, 2, ROWS>(simd, 0, ahead);
        } else {
            tile.pass::<S, 1, ROWS>(simd, 0, ahead);
            tile.pass::<S, 1, ROWS>(simd, 1, ahead);
        }
    }
}

impl<C: Column, P: Panel<FloatBlock<C>>> Tile<'_, C, P> {
    #[inline(always)]
    fn of_rows<S: Simd, const ROWS: usize>(self, simd: S, ahead: &mut P::Ahead) {
        simd.enter(SizedTile::<C, P, ROWS>(self, ahead));
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "an iterator over registers may spill them")]
    fn pass<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_vector: usize,
        ahead: &mut P::Ahead,
    ) {
        let Self { inputs, group_rows, .. } = *self;
        let sums = [[simd.splat(0.0); VECTORS]; ROWS];
        let mut pass = Pass::<S, VECTORS, ROWS> { simd, sums, inputs, group_rows, first_vector };
        let stored: &mut [_; ROWS] = self.sums.first_chunk_mut().expect("it is in the group");
        if self.goes_on {
            for row in 0..ROWS {
                for at in 0..VECTORS {
                    pass.sums[row][at] = simd.load(&stored[row].as_chunks().0[first_vector + at]);
                }
            }
        }
        self.panel.add_to(simd, &mut pass, ahead);
        for row in 0..ROWS {
            for at in 0..VECTORS {
                let stored = &mut stored[row].as_chunks_mut::<LANES>().0[first_vector + at];
                *stored = simd.to_array(pass.sums[row][at]);
            }
        }
    }
}

/// One pass of a tile over its panel.
struct Pass<'a, S: Simd, const VECTORS: usize, const ROWS: usize> {
    simd: S,
    sums: [[S::F32; VECTORS]; ROWS],
    /// From the next slab on.
    inputs: &'a [BlockRow],
    group_rows: usize,
    first_vector: usize,
}

impl<S: Simd, C: Column, const VECTORS: usize, const ROWS: usize> Accumulate<FloatBlock<C>>
    for Pass<'_, S, VECTORS, ROWS>
{
    const IS_BUSY: bool = ROWS > BUSY_ROWS;

    #[inline(always)]
    fn add(&mut self, block: &FloatBlock<C>, prefetch: &mut impl Prefetch) {
        let simd = self.simd;
        let inputs: &[_; ROWS] = self.inputs.first_chunk().expect("the tile is in the group");
        self.inputs = self.inputs.get(self.group_rows..).unwrap_or_default();
        let later = self.inputs.as_ptr().cast::<u8>();
        for quad in 0..BLOCK_COLUMNS / 4 {
            each_quad!(WITHIN => {
                if (WITHIN * size_of::<C>()).is_multiple_of(STEP_BYTES) {
                    prefetch.step(simd);
                }
                // All rows start on new lines at once, which the processor does not foresee.
                if ROWS > BUSY_ROWS && WITHIN % 2 == 1 {
                    let pair = 2 * quad + WITHIN / 2;
                    simd.prefetch_to_l1(later.wrapping_add(pair * 2 * ROWS * size_of::<f32>()));
                }
                self.add_column(&block.0[4 * quad + WITHIN], inputs, 4 * quad + WITHIN);
            }; 0 1 2 3);
        }
    }
}

impl<S: Simd, const VECTORS: usize, const ROWS: usize> Pass<'_, S, VECTORS, ROWS> {
    #[inline(always)]
    fn add_column(&mut self, column: &impl Column, inputs: &[BlockRow; ROWS], index: usize) {
        let simd = self.simd;
        let mut weights = [simd.splat(0.0); VECTORS];
        for (vector, weights) in weights.iter_mut().enumerate() {
            let first = (self.first_vector + vector) * S::PARTS;
            *weights = simd.of_parts(
                #[inline(always)]
                |part| column.load(simd, first + part),
            );
        }
        for (input, sums) in inputs.iter().zip(&mut self.sums) {
            let input = simd.splat(input[index]);
            for (sum, &weights) in sums.iter_mut().zip(&weights) {
                *sum = simd.mul_add(weights, input, *sum);
            }
        }
        for sum in self.sums.as_flattened_mut() {
            *sum = simd.settled(*sum);
        }
    }
}
