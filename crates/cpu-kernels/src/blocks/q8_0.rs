//! Q8_0: 32 signed bytes and an f16 scale, rounded as GGUF files have them.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{
    BLOCK_COLUMNS, BlockRow, InputBlock, PANEL_ROWS, SlabCodes, Sums, WeightBlock, bits_of_units,
    half_at,
};
use crate::prefetch::Prefetch;
use crate::simd::{ROUNDING, Simd};

pub(super) const QUADS: usize = BLOCK_COLUMNS / 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Block {
    /// Four columns at a time, for each row. 128 is added, as x86 multiplies unsigned by signed.
    quads: [[[u8; 4]; PANEL_ROWS]; QUADS],
    scales: [f16; PANEL_ROWS],
}

const _: () = assert!(size_of::<Q8Block>() == PANEL_ROWS * 34);

/// 32 input values, rounded to bytes.
///
/// The scale is chosen so that the *sum of each pair* fits a byte too. That costs about a third of
/// a bit, and lets x86 without VNNI multiply whole bytes in three instructions in place of four:
/// 255 × 128 fits the 16 bits in which it adds a pair. Every instruction set rounds this way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Input {
    quads: [[i8; 4]; QUADS],
    scale: f32,
    /// See [`Simd::start_dots`].
    offset: i32,
}

impl WeightBlock for Q8Block {
    type Input = Q8Input;

    const STORED_BYTES: usize = 34;
    const TILE_ROWS: [usize; 2] = [4, 6];

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let values = &values[0];
        let scale = largest_magnitude(values) / 127.0;
        let inverse = reciprocal(scale);
        let mut stored = [0; Self::STORED_BYTES];
        stored[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        for (byte, value) in stored[2..].iter_mut().zip(values) {
            *byte = nearest_byte((value * inverse).round()).cast_unsigned();
        }
        self.set_stored(row, &stored);
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        for (quads, quad) in self.quads.iter_mut().zip(bytes[2..Self::STORED_BYTES].as_chunks().0) {
            quads[row] = (u32::from_ne_bytes(*quad) ^ 0x8080_8080).to_ne_bytes();
        }
        self.scales[row] = half_at(bytes, 0);
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        let scale = self.scales[row].to_f32();
        std::array::from_fn(|at| (f32::from(self.quads[at / 4][row][at % 4]) - 128.0) * scale)
    }

    fn codes(&self, row: usize, _: usize) -> Option<SlabCodes> {
        let quads = self.quads.each_ref().map(|it| u32::from_le_bytes(it[row]) ^ 0x8080_8080);
        let units = bits_of_units(std::slice::from_ref(&self.scales), row);
        Some(SlabCodes { quads, units, multiples: [0; 2] })
    }

    #[inline(always)]
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (_, first_vector): (usize, usize),
        inputs: &[Q8Input; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        let mut dots = [[simd.start_dots(0); VECTORS]; ROWS];
        for (dots, input) in dots.iter_mut().zip(inputs) {
            *dots = [simd.start_dots(input.offset); VECTORS];
        }
        for (index, quads) in self.quads.iter().enumerate() {
            prefetch.step(simd, quads);
            for vector in 0..VECTORS {
                let weights = simd.load_quads(&quads.as_chunks().0[first_vector + vector]);
                for (dots, input) in dots.iter_mut().zip(inputs) {
                    dots[vector] = simd.dot(dots[vector], weights, &input.quads[index]);
                }
            }
        }
        prefetch.step(simd, &self.scales);
        for vector in 0..VECTORS {
            let scales = simd.load_f16(&self.scales.as_chunks().0[first_vector + vector]);
            for row in 0..ROWS {
                let scales = simd.mul(scales, simd.splat(inputs[row].scale));
                let dots = simd.to_f32(dots[row][vector]);
                sums[row][vector] = simd.mul_add(dots, scales, sums[row][vector]);
            }
        }
    }
}

impl InputBlock for Q8Input {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        let (quads, scale, [first, second]) = round_inputs(values);
        Self { quads, scale, offset: -128 * (first + second) }
    }
}

/// The bytes, their scale, and the sum of each half of them.
#[inline(always)]
pub(super) fn round_inputs(values: &BlockRow) -> ([[i8; 4]; QUADS], f32, [i32; 2]) {
    let mut bounds = [0.0; BLOCK_COLUMNS / 2];
    for (bound, &[first, second]) in bounds.iter_mut().zip(values.as_chunks().0) {
        *bound = largest_magnitude(&[first, second, first + second]);
    }
    let scale = largest_magnitude(&bounds) * (1.0 / 127.0);
    let inverse = reciprocal(scale);
    let (mut bytes, mut sums) = ([[0; BLOCK_COLUMNS / 2]; 2], [0; 2]);
    for (half, values) in values.as_chunks::<{ BLOCK_COLUMNS / 2 }>().0.iter().enumerate() {
        for (byte, value) in bytes[half].iter_mut().zip(values) {
            *byte = nearest_byte(value * inverse);
            sums[half] += i32::from(*byte);
        }
    }
    (bytemuck::cast(bytes), scale, sums)
}

/// Compares bits, which vectorises, and keeps a NaN.
#[inline(always)]
fn largest_magnitude<const N: usize>(values: &[f32; N]) -> f32 {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// Zero where the true value would overflow, which rounds the block to zeros.
#[inline(always)]
fn reciprocal(scale: f32) -> f32 {
    if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 }
}

/// For a value within ±127. Unlike `as`, this vectorises.
#[inline(always)]
fn nearest_byte(value: f32) -> i8 {
    (value + ROUNDING).to_bits() as i8
}
