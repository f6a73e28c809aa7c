//! Codes that stand for unevenly spaced *levels*, which one instruction looks up.

use bytemuck::{Pod, Zeroable};

use super::{BLOCK_COLUMNS, BlockRow};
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

    #[inline(always)]
    pub(super) fn look_up<S: Simd>(&self, simd: S, codes: S::Quads) -> S::Quads {
        simd.look_up(&self.0, codes)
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
