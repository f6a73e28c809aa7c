//! Q4_0, Q4_1, Q5_0 and Q5_1: 32 codes with an f16 scale.
//!
//! A file's block has the scale, any least value, any 32 fifth bits, and then 16 bytes of nibbles.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{CodeRow, Codes, NarrowInput, Steps, bounds, extreme, nearest_codes};
use super::{BLOCK_COLUMNS, BlockRow, PANEL_ROWS, Sums, WeightBlock, half_at};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

/// With one of `HALVES`, the middle code stands for zero. With two, the least value is stored.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SmallBlock<const PLANES: usize, const HALVES: usize> {
    codes: Codes<PLANES>,
    halves: [[f16; PANEL_ROWS]; HALVES],
}

// SAFETY: it holds only arrays of numbers, each a multiple of 64 bytes long, so it has no padding.
unsafe impl<const PLANES: usize, const HALVES: usize> Zeroable for SmallBlock<PLANES, HALVES> {}
// SAFETY: as above.
unsafe impl<const PLANES: usize, const HALVES: usize> Pod for SmallBlock<PLANES, HALVES> {}

const _: () = assert!(size_of::<SmallBlock<0, 1>>() == PANEL_ROWS * 18);
const _: () = assert!(size_of::<SmallBlock<1, 2>>() == PANEL_ROWS * 24);

impl<const PLANES: usize, const HALVES: usize> SmallBlock<PLANES, HALVES> {
    const MIDDLE: f32 = (8 << PLANES) as f32;
}

impl<const PLANES: usize, const HALVES: usize> WeightBlock for SmallBlock<PLANES, HALVES> {
    type Input = NarrowInput;

    const STORED_BYTES: usize = 2 * HALVES + 4 * PLANES + 16;
    const TILE_ROWS: [usize; 2] = [4, 6];

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let (values, largest) = (&values[0], Codes::<PLANES>::LARGEST);
        let mut codes = [0; BLOCK_COLUMNS];
        let steps = if HALVES == 1 {
            // The extreme value gets the code 0, on the side that has one more. The order of the
            // operations is llama.cpp's, so that the same weights give the same codes.
            let scale = extreme(values) / -Self::MIDDLE;
            let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
            for (code, value) in codes.iter_mut().zip(values) {
                *code = ((value * inverse + (Self::MIDDLE + 0.5)) as u8).min(largest);
            }
            [scale, 0.0]
        } else {
            let [least, most] = bounds(values);
            let steps = [(most - least) / f32::from(largest), least];
            nearest_codes(values, steps, largest, &mut codes);
            steps
        };
        self.codes.set_row(row, &codes);
        for (halves, step) in self.halves.iter_mut().zip(steps) {
            halves[row] = f16::from_f32(step);
        }
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        let (fifths, nibbles) = bytes[2 * HALVES..Self::STORED_BYTES].split_at(4 * PLANES);
        let fifths = fifths.first_chunk().map_or(0, |&bits| u32::from_le_bytes(bits));
        let mut codes: CodeRow = [0; BLOCK_COLUMNS];
        for (at, byte) in nibbles.iter().enumerate() {
            (codes[at], codes[at + 16]) = (byte & 15, byte >> 4);
        }
        for (at, code) in codes.iter_mut().enumerate() {
            *code |= (fifths >> at & 1) as u8 * 16;
        }
        self.codes.set_row(row, &codes);
        for (at, halves) in self.halves.iter_mut().enumerate() {
            halves[row] = half_at(bytes, 2 * at);
        }
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        let scale = self.halves[0][row].to_f32();
        let least = self.halves.get(1).map_or(-Self::MIDDLE * scale, |least| least[row].to_f32());
        self.codes.row(row, |_| [scale, least])
    }

    #[inline(always)]
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (_, first_vector): (usize, usize),
        inputs: &[NarrowInput; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        self.codes.accumulate(simd, (self, first_vector), inputs, sums, prefetch);
        prefetch.step(simd, &self.halves);
    }
}

impl<const PLANES: usize, const HALVES: usize> Steps for &SmallBlock<PLANES, HALVES> {
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, vector: usize, _: usize) -> [S::F32; 2] {
        let scales = simd.load_f16(&self.halves[0].as_chunks().0[vector]);
        match self.halves.get(1) {
            Some(least) => [scales, simd.load_f16(&least.as_chunks().0[vector])],
            None => [scales, simd.mul(scales, simd.splat(-SmallBlock::<PLANES, HALVES>::MIDDLE))],
        }
    }
}
