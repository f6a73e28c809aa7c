//! Q2_K: 256 codes of two bits. Each half of a slab has a scale and a least value, as multiples of two units.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{Codes, EACH_BYTE, NarrowInput, bounds, nearest_codes, quads_in};
use super::{
    BLOCK_COLUMNS, BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock, bits_of_units, half_at,
};
use crate::simd::{ROUNDING, Simd};

const SLABS: usize = 8;
const HALF: usize = BLOCK_COLUMNS / 2;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Q2KBlock {
    units: [[f16; PANEL_ROWS]; 2],
    /// For each half. A file's byte less 128: the scale's multiple is in its low four bits, and the least
    /// value's negative one in its high four.
    multiples: [[[i8; PANEL_ROWS]; 2]; SLABS],
    codes: [Codes<2>; SLABS],
}

// SAFETY: it holds only arrays of numbers, each a multiple of 64 bytes long, so it has no padding.
unsafe impl Zeroable for Q2KBlock {}
// SAFETY: as above.
unsafe impl Pod for Q2KBlock {}

const _: () = assert!(size_of::<Q2KBlock>() == PANEL_ROWS * 84);

impl Q2KBlock {
    fn stored_multiples(&self, row: usize, slab: usize, half: usize) -> u8 {
        self.multiples[slab][half][row].cast_unsigned() ^ 128
    }

    fn row_steps(&self, row: usize, slab: usize, half: usize) -> [f32; 2] {
        let both = self.stored_multiples(row, slab, half);
        let step = |unit: usize, multiple: u8| self.units[unit][row].to_f32() * f32::from(multiple);
        [step(0, both & 15), -step(1, both >> 4)]
    }
}

impl WeightBlock for Q2KBlock {
    type Multiplied = Self;

    const STORED_BYTES: usize = 84;

    /// By each half's range alone.
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let halves = values.as_flattened().as_chunks::<HALF>().0;
        let wanted: [[f32; 2]; 2 * SLABS] = std::array::from_fn(|at| {
            let [least, most] = bounds(&halves[at]);
            [(most - least.min(0.0)) / 3.0, -least.min(0.0)]
        });
        for (kind, units) in self.units.iter_mut().enumerate() {
            units[row] = f16::from_f32(wanted.iter().fold(0.0, |a, b| b[kind].max(a)) / 15.0);
        }
        for (multiples, wanted) in self.multiples.as_flattened_mut().iter_mut().zip(wanted) {
            let [scale, least] = [0, 1].map(|kind| {
                ((wanted[kind] / self.units[kind][row].to_f32()).round() as u8).min(15)
            });
            multiples[row] = ((least << 4 | scale) ^ 128).cast_signed();
        }
        for slab in 0..SLABS {
            let mut codes = [0; BLOCK_COLUMNS];
            for (half, codes) in codes.chunks_mut(HALF).enumerate() {
                nearest_codes(&halves[2 * slab + half], self.row_steps(row, slab, half), 3, codes);
            }
            self.codes[slab].set_row(row, &codes);
        }
    }

    /// The file has 16 bytes of multiples, 64 of codes, and both units.
    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        for (multiples, byte) in self.multiples.as_flattened_mut().iter_mut().zip(bytes) {
            multiples[row] = (byte ^ 128).cast_signed();
        }
        for (slab, codes) in self.codes.iter_mut().enumerate() {
            let quads = quads_in(&bytes[16 + slab / 4 * 32..]);
            codes.set_quads(row, &quads.map(|quad| quad >> (slab % 4 * 2) & (3 * EACH_BYTE)));
        }
        for (at, units) in self.units.iter_mut().enumerate() {
            units[row] = half_at(bytes, 80 + 2 * at);
        }
    }

    fn row(&self, row: usize, slab: usize) -> BlockRow {
        let steps = [0, 1].map(|half| self.row_steps(row, slab, half));
        self.codes[slab].row(row, |column| steps[column / HALF])
    }

    fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        let multiples = [0, 1].map(|half| self.stored_multiples(row, slab, half).cast_signed());
        let (quads, units) = (self.codes[slab].quads(row), bits_of_units(&self.units, row));
        Some(SlabCodes { quads, units, multiples, ..Default::default() })
    }
}

impl Quantized for Q2KBlock {
    type Rounded = NarrowInput<2, 2>;

    const SLAB_COUNT: usize = SLABS;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, slab: usize, at: usize) -> S::Quads {
        self.codes[slab].load_quad::<S, QUAD>(simd, at)
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, [slab, piece]: [usize; 2], at: usize) -> [S::Register; 2] {
        // Each byte is `16 * (high - 8) + low`, and rounding its sixteenth parts the two.
        let both = simd.load_i8(&self.multiples[slab][piece], at);
        let nearly = simd.mul_add(both, simd.splat(1.0 / 16.0), simd.splat(-7.5 / 16.0));
        let rounded = simd.add(nearly, simd.splat(ROUNDING));
        let low = simd.mul_add(simd.sub(simd.splat(ROUNDING), rounded), simd.splat(16.0), both);
        simd.mul(
            [simd.load_f16(&self.units[0], at), simd.load_f16(&self.units[1], at)],
            [low, simd.sub(simd.splat(ROUNDING - 8.0), rounded)],
        )
    }
}
