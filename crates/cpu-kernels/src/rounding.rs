//! Rounding a product's input ahead of time, so that it travels in little more than a byte a value.

use crate::Isa;
use crate::blocks::{BLOCK_COLUMNS, Rounded};
use crate::simd::{Kernel, Simd};

/// So many values share a scale. Parts of a row that are cut at multiples of it can be rounded apart.
pub const ROUNDED_TOGETHER: usize = BLOCK_COLUMNS;

/// The number of words that a row of so many `columns` is rounded into.
pub fn rounded_len(columns: usize) -> usize {
    columns.div_ceil(BLOCK_COLUMNS) * size_of::<Rounded>() / size_of::<u32>()
}

/// Rounds `row` as a product with quantized weights would, for
/// [`WeightFormat::pack_rounded`](crate::WeightFormat::pack_rounded).
///
/// # Panics
///
/// If `rounded` is not as long as [`rounded_len`] says.
pub fn round_row(isa: Isa, row: &[f32], rounded: &mut [u32]) {
    assert_eq!(rounded.len(), rounded_len(row.len()));
    isa.run(Round { row, rounded: bytemuck::cast_slice_mut(rounded) });
}

struct Round<'a> {
    row: &'a [f32],
    rounded: &'a mut [Rounded],
}

impl Kernel for Round<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        Rounded::for_each(
            simd,
            self.row,
            #[inline(always)]
            |slab, rounded| self.rounded[slab] = *rounded,
        );
    }
}
