//! Inputs as bytes, which is how every quantized format takes them.

use bytemuck::{Pod, Zeroable};

use super::{BLOCK_COLUMNS, BlockRow};
use crate::simd::ROUNDING;

pub(super) const QUADS: usize = BLOCK_COLUMNS / 4;

/// 32 input values, rounded to bytes.
///
/// The scale is chosen so that the *sum of each pair* fits a byte too. That costs about a third of
/// a bit, and lets x86 without VNNI multiply whole bytes in three instructions in place of four:
/// 255 × 128 fits the 16 bits in which it adds a pair. Every instruction set rounds this way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rounded {
    pub(super) quads: [[i8; 4]; QUADS],
    pub(super) scale: f32,
}

impl Rounded {
    #[inline(always)]
    pub(crate) fn new(values: &BlockRow) -> Self {
        let mut bounds = [0.0; BLOCK_COLUMNS / 2];
        for (bound, &[first, second]) in bounds.iter_mut().zip(values.as_chunks().0) {
            *bound = largest_magnitude(&[first, second, first + second]);
        }
        let scale = largest_magnitude(&bounds) * (1.0 / 127.0);
        let (inverse, mut bytes) = (reciprocal(scale), [0; BLOCK_COLUMNS]);
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = nearest_byte(value * inverse);
        }
        Self { quads: bytemuck::cast(bytes), scale }
    }

    /// Of each half of the bytes.
    #[inline(always)]
    pub(super) fn sums(&self) -> [i32; 2] {
        let (halves, mut sums): ([[i8; BLOCK_COLUMNS / 2]; 2], _) =
            (bytemuck::cast(self.quads), [0; 2]);
        for (sum, half) in sums.iter_mut().zip(halves) {
            for byte in half {
                *sum += i32::from(byte);
            }
        }
        sums
    }
}

/// Compares bits, which vectorises, and keeps a NaN.
#[inline(always)]
pub(super) fn largest_magnitude<const N: usize>(values: &[f32; N]) -> f32 {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// Zero where the true value would overflow, which rounds the block to zeros.
#[inline(always)]
pub(super) fn reciprocal(scale: f32) -> f32 {
    if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 }
}

/// For a value within ±127. Unlike `as`, this vectorises.
#[inline(always)]
pub(super) fn nearest_byte(value: f32) -> i8 {
    (value + ROUNDING).to_bits() as i8
}
