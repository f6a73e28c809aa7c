//! The product of the formats whose weights unpack to whole bytes: Q8_0, and those with levels.

use bytemuck::{Pod, Zeroable};

use super::rounded::{QUADS, Rounded};
use super::{InputBlock, QuantizedInput};
use crate::simd::Simd;

/// 32 input values, for weights that have a scale for each of so many equal `PIECES` of a slab.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ByteInput<const PIECES: usize>(WithOffsets);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WithOffsets {
    rounded: Rounded,
    /// Of each piece, for [`start_dots`](crate::simd::Products::start_dots).
    offsets: [i32; 2],
}

impl<const PIECES: usize> InputBlock for ByteInput<PIECES> {
    #[inline(always)]
    fn of_rounded<S: Simd>(simd: S, &rounded: &Rounded) -> Option<Self> {
        let [first, second] = rounded.sums(simd, PIECES);
        Some(Self(WithOffsets { rounded, offsets: [-128 * first, -128 * second] }))
    }
}

impl<const PIECES: usize> QuantizedInput for ByteInput<PIECES> {
    const PIECES: usize = PIECES;

    #[inline(always)]
    fn quads(&self) -> &[[i8; 4]; QUADS] {
        &self.0.rounded.quads
    }

    #[inline(always)]
    fn dot<S: Simd, const QUAD: usize>(
        &self,
        simd: S,
        dots: S::Dots,
        weights: S::Quads,
    ) -> S::Dots {
        let (piece, starts) = (QUAD * PIECES / QUADS, QUAD.is_multiple_of(QUADS / PIECES));
        let dots = if starts { simd.start_dots(self.0.offsets[piece]) } else { dots };
        simd.dot(dots, weights, &self.0.rounded.quads[QUAD])
    }

    #[inline(always)]
    fn product<S: Simd>(&self, simd: S, _: usize, dots: S::Dots) -> S::Register {
        simd.to_f32(dots)
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        _: usize,
        product: S::Register,
        [scales, _]: [S::Register; 2],
        sum: S::Register,
    ) -> S::Register {
        simd.mul_add(product, simd.mul(scales, simd.splat(self.0.rounded.scale)), sum)
    }
}
