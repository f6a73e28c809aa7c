//! The product of the formats whose codes stand for unevenly spaced *levels*, which one instruction looks up.

use bytemuck::{Pod, Zeroable};

use super::narrow::{Codes, Steps, for_each_quad};
use super::rounded::{QUADS, Rounded};
use super::{BLOCK_COLUMNS, BlockRow, InputBlock, Sums};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

/// What each code stands for, with 128 added as in Q8_0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Levels([u8; 16]);

impl Levels {
    pub(super) const fn new(levels: &[i8]) -> Self {
        let (mut bytes, mut code) = ([128; 16], 0);
        while code < levels.len() {
            bytes[code] = levels[code].cast_unsigned() ^ 128;
            code += 1;
        }
        Self(bytes)
    }

    pub(super) fn signed(self) -> [i8; 16] {
        self.0.map(|byte| (byte ^ 128).cast_signed())
    }

    pub(super) fn row(self, codes: [u8; BLOCK_COLUMNS], scale: impl Fn(usize) -> f32) -> BlockRow {
        let levels = self.signed();
        std::array::from_fn(|at| f32::from(levels[usize::from(codes[at])]) * scale(at))
    }
}

/// Those of IQ4_NL and IQ4_XS.
pub(super) const NON_LINEAR: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Of two levels that are equally near, the first.
#[inline(always)]
pub(super) fn nearest_levels<const N: usize>(
    values: &[f32; N],
    scale: f32,
    levels: &[i8],
) -> [u8; N] {
    let (mut codes, mut errors) = ([0_u32; N], [f32::INFINITY; N]);
    for (code, &level) in (0..).zip(levels) {
        for at in 0..N {
            let error = (values[at] - f32::from(level) * scale).abs();
            codes[at] = if error < errors[at] { code } else { codes[at] };
            errors[at] = errors[at].min(error);
        }
    }
    codes.map(|code| code as u8)
}

/// 32 input values, rounded as for Q8_0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LookUpInput {
    rounded: Rounded,
    /// For [`Simd::start_dots`]: of each half, and of the whole.
    offsets: [i32; 3],
}

impl InputBlock for LookUpInput {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        Self::new(Rounded::new(values))
    }

    #[inline(always)]
    fn of_rounded(rounded: &Rounded) -> Option<Self> {
        Some(Self::new(*rounded))
    }
}

impl LookUpInput {
    #[inline(always)]
    fn new(rounded: Rounded) -> Self {
        let [first, second] = rounded.sums();
        Self { rounded, offsets: [-128 * first, -128 * second, -128 * (first + second)] }
    }
}

impl<const BITS: usize> Codes<BITS> {
    /// As [`WeightBlock::accumulate`](super::WeightBlock::accumulate) does.
    #[inline(always)]
    pub(super) fn accumulate_levels<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (levels, steps, first_vector): (&Levels, impl Steps, usize),
        inputs: &[LookUpInput; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        let len = QUADS / Self::PIECES;
        let mut dots = [[simd.start_dots(0); VECTORS]; ROWS];
        for_each_quad!(QUAD, {
            self.prefetch_line::<S, QUAD>(simd, prefetch);
            if QUAD.is_multiple_of(len) {
                let piece = if Self::PIECES == 1 { 2 } else { QUAD / len };
                for (dots, input) in dots.iter_mut().zip(inputs) {
                    *dots = [simd.start_dots(input.offsets[piece]); VECTORS];
                }
            }
            for vector in 0..VECTORS {
                let codes = self.load_quad::<S, QUAD>(simd, first_vector + vector);
                let weights = simd.look_up(&levels.0, codes);
                for (dots, input) in dots.iter_mut().zip(inputs) {
                    dots[vector] = simd.dot(dots[vector], weights, &input.rounded.quads[QUAD]);
                }
            }
            if const { (QUAD + 1).is_multiple_of(QUADS / Self::PIECES) } {
                for vector in 0..VECTORS {
                    let scales = steps.load(simd, first_vector + vector, QUAD / len, 0);
                    for row in 0..ROWS {
                        let scales = simd.mul(scales, simd.splat(inputs[row].rounded.scale));
                        let dots = simd.to_f32(dots[row][vector]);
                        sums[row][vector] = simd.mul_add(dots, scales, sums[row][vector]);
                    }
                }
            }
        });
    }
}
