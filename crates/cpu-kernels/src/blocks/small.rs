//! Q4_0, Q4_1, Q5_0 and Q5_1: 32 codes with an f16 scale.
//!
//! A file's block has the scale, any least value, any 32 fifth bits, and then 16 bytes of nibbles.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{Codes, EACH_BYTE, NarrowInput, bounds, extreme, nearest_codes, nibbles};
use super::{
    BLOCK_COLUMNS, BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock, bits_of_units, half_at,
};
use crate::simd::Simd;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SmallBlock<const BITS: usize, const STEPS: usize> {
    codes: Codes<BITS>,
    steps: [[f16; PANEL_ROWS]; STEPS],
}

// SAFETY: it holds only arrays of numbers, each a multiple of 64 bytes long, so it has no padding.
unsafe impl<const BITS: usize, const STEPS: usize> Zeroable for SmallBlock<BITS, STEPS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize, const STEPS: usize> Pod for SmallBlock<BITS, STEPS> {}

const _: () = assert!(size_of::<SmallBlock<4, 1>>() == PANEL_ROWS * 18);
const _: () = assert!(size_of::<SmallBlock<5, 2>>() == PANEL_ROWS * 24);

impl<const BITS: usize, const STEPS: usize> WeightBlock for SmallBlock<BITS, STEPS> {
    type Multiplied = Self;

    const STORED_BYTES: usize = 2 * STEPS + 4 * (BITS - 4) + 16;

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let (values, largest) = (&values[0], Codes::<BITS>::LARGEST);
        let mut codes = [0; BLOCK_COLUMNS];
        let steps = if STEPS == 1 {
            // The extreme value gets the code 0, on the side that has one more. The order of the
            // operations is llama.cpp's, so that the same weights give the same codes.
            let scale = extreme(values) / -Codes::<BITS>::MIDDLE;
            let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
            for (code, value) in codes.iter_mut().zip(values) {
                *code = ((value * inverse + (Codes::<BITS>::MIDDLE + 0.5)) as u8).min(largest);
            }
            [scale, 0.0]
        } else {
            let [least, most] = bounds(values);
            let steps = [(most - least) / f32::from(largest), least];
            nearest_codes(values, steps, largest, &mut codes);
            steps
        };
        self.codes.set_row(row, &codes);
        for (stored, step) in self.steps.iter_mut().zip(steps) {
            stored[row] = f16::from_f32(step);
        }
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        let (fifths, lows) = bytes[2 * STEPS..Self::STORED_BYTES].split_at(4 * (BITS - 4));
        let fifths = fifths.first_chunk().map_or(0, |&bits| u32::from_le_bytes(bits));
        let mut quads = nibbles(lows);
        for (at, quad) in quads.iter_mut().enumerate() {
            // The product has each of four bits at the start of a byte.
            let fifths = ((fifths >> (4 * at) & 15) * 0x0020_4081) & EACH_BYTE;
            *quad |= fifths << 4;
        }
        self.codes.set_quads(row, &quads);
        for (at, steps) in self.steps.iter_mut().enumerate() {
            steps[row] = half_at(bytes, 2 * at);
        }
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        let scale = self.steps[0][row].to_f32();
        let least =
            self.steps.get(1).map_or(-Codes::<BITS>::MIDDLE * scale, |least| least[row].to_f32());
        self.codes.row(row, |_| [scale, least])
    }

    fn codes(&self, row: usize, _: usize) -> Option<SlabCodes> {
        let units = bits_of_units(&self.steps, row);
        Some(SlabCodes { quads: self.codes.quads(row), units, ..Default::default() })
    }
}

impl<const BITS: usize, const STEPS: usize> Quantized for SmallBlock<BITS, STEPS> {
    type Rounded = NarrowInput<BITS, STEPS>;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, _: usize, at: usize) -> S::Quads {
        self.codes.load_quad::<S, QUAD>(simd, at)
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, _: [usize; 2], at: usize) -> [S::Register; 2] {
        [simd.load_f16(&self.steps[0], at), simd.load_f16(&self.steps[STEPS - 1], at)]
    }
}
