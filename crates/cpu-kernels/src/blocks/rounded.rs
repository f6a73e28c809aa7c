//! Inputs as bytes, which is how every quantized format takes them.

use bytemuck::{Pod, Zeroable};

use super::BLOCK_COLUMNS;
use crate::simd::{ROUNDING, Simd};

pub(crate) const QUADS: usize = BLOCK_COLUMNS / 4;

/// An array of one value for each quad. The compiler finds such a loop too long to unroll by itself,
/// and only then are its shifts constants.
macro_rules! each_quad {
    ($quad:ident => $value:expr) => {
        each_quad!($quad => $value; 0 1 2 3 4 5 6 7)
    };
    ($quad:ident => $value:expr; $($number:literal)*) => {
        [$({ const $quad: usize = $number; $value }),*]
    };
}
pub(crate) use each_quad;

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
    /// Passes each slab of `row` to `visit`, with its index. The last is padded with zeros.
    #[inline(always)]
    pub(crate) fn for_each<S: Simd>(simd: S, row: &[f32], mut visit: impl FnMut(usize, &Self)) {
        /// The scales of so many slabs are found together, as each takes a long chain of steps.
        const RUN: usize = 16;
        let ((whole, rest), mut last) = (row.as_chunks(), [[0.0; BLOCK_COLUMNS]]);
        let mut index = 0;
        if !rest.is_empty() {
            last[0][..rest.len()].copy_from_slice(rest);
        }
        for run in whole.chunks(RUN).chain((!rest.is_empty()).then_some(&last[..])) {
            let (mut scales, mut inverses) = ([0.0; RUN], [0.0; RUN]);
            for (scale, values) in scales.iter_mut().zip(run) {
                *scale = simd.bound_of_pairs(values) * (1.0 / 127.0);
            }
            for (inverse, &scale) in inverses.iter_mut().zip(&scales) {
                *inverse = reciprocal(scale);
            }
            for ((values, &scale), &inverse) in run.iter().zip(&scales).zip(&inverses) {
                let quads = bytemuck::cast(simd.nearest_bytes(values, inverse));
                visit(index, &Self { quads, scale });
                index += 1;
            }
        }
    }

    /// Of each piece of the bytes, if they are cut into one or two.
    #[inline(always)]
    pub(super) fn sums<S: Simd>(&self, simd: S, pieces: usize) -> [i32; 2] {
        let [first, second] = simd.sums_of_halves(bytemuck::cast_ref(&self.quads));
        if pieces == 1 { [first + second, 0] } else { [first, second] }
    }
}

/// Compares bits, which vectorises, and keeps a NaN.
#[inline(always)]
pub(crate) fn largest_magnitude<const N: usize>(values: &[f32; N]) -> f32 {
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
