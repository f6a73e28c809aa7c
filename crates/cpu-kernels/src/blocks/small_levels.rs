//! IQ4_NL and MXFP4: 32 codes for 16 levels, and a scale. A file has the scale, and then 16 bytes of nibbles.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::bytes::ByteInput;
use super::levels::{Levels, NON_LINEAR, nearest_levels};
use super::narrow::{Codes, extreme, nibbles};
use super::rounded::largest_magnitude;
use super::{BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock};
use crate::simd::{ROUNDING, Simd};

/// A block's scale as a file has it, in one or two bytes. It tells the formats apart.
pub(crate) trait Scale: Pod {
    const LEVELS: [i8; 16];

    fn suiting(values: &BlockRow) -> Self;
    fn read(bytes: &[u8]) -> Self;
    fn value(self) -> f32;
    fn load<S: Simd>(simd: S, scales: &[Self; PANEL_ROWS], at: usize) -> S::Register;
}

impl Scale for f16 {
    const LEVELS: [i8; 16] = NON_LINEAR;

    fn suiting(values: &BlockRow) -> Self {
        Self::from_f32(extreme(values) / f32::from(NON_LINEAR[0]))
    }

    fn read(bytes: &[u8]) -> Self {
        super::half_at(bytes, 0)
    }

    fn value(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, scales: &[Self; PANEL_ROWS], at: usize) -> S::Register {
        simd.load_f16(scales, at)
    }
}

/// Of 2. The levels are twice MXFP4's numbers, so this is a file's exponent less 128. The two
/// smallest, which f32 has no normal number for, stand for zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Exponent(i8);

impl Scale for Exponent {
    const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

    /// The largest value gets the level 8 or 12. So numbers that come from MXFP4 stay as they are.
    #[inline(always)]
    fn suiting(values: &BlockRow) -> Self {
        let biased = (largest_magnitude(values).to_bits() >> 23) as i16;
        Self((biased - 127 - 3).max(-127) as i8)
    }

    fn read(bytes: &[u8]) -> Self {
        Self((bytes[0] ^ 128).cast_signed().max(-127))
    }

    fn value(self) -> f32 {
        f32::from_bits(((i32::from(self.0) + 127) as u32) << 23)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, scales: &[Self; PANEL_ROWS], at: usize) -> S::Register {
        let exponents = simd.load_i8(bytemuck::cast_ref(scales), at);
        simd.shift_into_exponent(simd.add(exponents, simd.splat(ROUNDING + 127.0)))
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LevelBlock<T> {
    codes: Codes<4>,
    scales: [T; PANEL_ROWS],
}

// SAFETY: it holds only two arrays of numbers, each a multiple of 32 bytes long, so it has no padding.
unsafe impl<T: Scale> Zeroable for LevelBlock<T> {}
// SAFETY: as above.
unsafe impl<T: Scale> Pod for LevelBlock<T> {}

impl<T: Scale> WeightBlock for LevelBlock<T> {
    type Multiplied = Self;

    const STORED_BYTES: usize = size_of::<T>() + 16;

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        self.scales[row] = T::suiting(&values[0]);
        self.codes.set_row(row, &nearest_levels(&values[0], self.scales[row].value(), &T::LEVELS));
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        self.scales[row] = T::read(bytes);
        self.codes.set_quads(row, &nibbles(&bytes[size_of::<T>()..]));
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        let scale = self.scales[row].value();
        Levels::new(&T::LEVELS).row(self.codes.bytes(row), |_| scale)
    }

    fn codes(&self, row: usize, _: usize) -> Option<SlabCodes> {
        let (quads, levels) = (self.codes.quads(row), T::LEVELS);
        Some(SlabCodes { quads, levels, factor: self.scales[row].value(), ..Default::default() })
    }
}

impl<T: Scale> Quantized for LevelBlock<T> {
    type Rounded = ByteInput<1>;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, _: usize, at: usize) -> S::Quads {
        const { Levels::new(&T::LEVELS) }.look_up(simd, self.codes.load_quad::<S, QUAD>(simd, at))
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, _: [usize; 2], at: usize) -> [S::Register; 2] {
        [T::load(simd, &self.scales, at); 2]
    }
}
