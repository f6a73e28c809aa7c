//! Q8_0: 32 signed bytes and an f16 scale, rounded as GGUF files have them.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::rounded::{QUADS, Rounded, largest_magnitude, nearest_byte, reciprocal};
use super::{
    BlockRow, InputBlock, PANEL_ROWS, SlabCodes, Sums, WeightBlock, bits_of_units, half_at,
};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Block {
    /// Four columns at a time, for each row. 128 is added, as x86 multiplies unsigned by signed.
    quads: [[[u8; 4]; PANEL_ROWS]; QUADS],
    scales: [f16; PANEL_ROWS],
}

const _: () = assert!(size_of::<Q8Block>() == PANEL_ROWS * 34);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Input {
    rounded: Rounded,
    /// See [`Simd::start_dots`].
    offset: i32,
}

impl WeightBlock for Q8Block {
    type Input = Q8Input;
    type Multiplied = Self;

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
        Some(SlabCodes { quads, units, ..Default::default() })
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
                    dots[vector] = simd.dot(dots[vector], weights, &input.rounded.quads[index]);
                }
            }
        }
        prefetch.step(simd, &self.scales);
        for vector in 0..VECTORS {
            let scales = simd.load_f16(&self.scales.as_chunks().0[first_vector + vector]);
            for row in 0..ROWS {
                let scales = simd.mul(scales, simd.splat(inputs[row].rounded.scale));
                let dots = simd.to_f32(dots[row][vector]);
                sums[row][vector] = simd.mul_add(dots, scales, sums[row][vector]);
            }
        }
    }
}

impl InputBlock for Q8Input {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        Self::new(Rounded::new(values))
    }

    #[inline(always)]
    fn of_rounded(rounded: &Rounded) -> Option<Self> {
        Some(Self::new(*rounded))
    }
}

impl Q8Input {
    #[inline(always)]
    fn new(rounded: Rounded) -> Self {
        let [first, second] = rounded.sums();
        Self { rounded, offset: -128 * (first + second) }
    }
}
