//! Q2_K: 256 codes of two bits. Each half of a slab has a scale and a least value, as multiples of two units.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{Codes, EACH_BYTE, NarrowInput, Steps, bounds, nearest_codes, quads_in};
use super::{
    BLOCK_COLUMNS, BlockRow, PANEL_ROWS, SlabCodes, Sums, WeightBlock, bits_of_units, half_at,
};
use crate::prefetch::Prefetch;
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

    fn steps(&self, row: usize, slab: usize, half: usize) -> [f32; 2] {
        let both = self.stored_multiples(row, slab, half);
        let step = |unit: usize, multiple: u8| self.units[unit][row].to_f32() * f32::from(multiple);
        [step(0, both & 15), -step(1, both >> 4)]
    }
}

impl WeightBlock for Q2KBlock {
    type Input = NarrowInput<2, 2>;
    type Multiplied = Self;

    const SLABS: usize = SLABS;
    const STORED_BYTES: usize = 84;
    const TILE_ROWS: [usize; 2] = [4, 6];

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
                nearest_codes(&halves[2 * slab + half], self.steps(row, slab, half), 3, codes);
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
        let steps = [0, 1].map(|half| self.steps(row, slab, half));
        self.codes[slab].row(row, |column| steps[column / HALF])
    }

    fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        let multiples = [0, 1].map(|half| self.stored_multiples(row, slab, half).cast_signed());
        let (quads, units) = (self.codes[slab].quads(row), bits_of_units(&self.units, row));
        Some(SlabCodes { quads, units, multiples, ..Default::default() })
    }

    #[inline(always)]
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (slab, first_vector): (usize, usize),
        inputs: &[Self::Input; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        if slab == 0 {
            prefetch.step(simd, &self.units);
            for pair in self.multiples.as_chunks::<2>().0 {
                prefetch.step(simd, pair);
            }
        }
        let steps = SlabSteps { units: &self.units, multiples: &self.multiples[slab] };
        self.codes[slab].accumulate(simd, (steps, first_vector), inputs, sums, prefetch);
    }
}

#[derive(Clone, Copy)]
struct SlabSteps<'a> {
    units: &'a [[f16; PANEL_ROWS]; 2],
    multiples: &'a [[i8; PANEL_ROWS]; 2],
}

impl Steps for SlabSteps<'_> {
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, vector: usize, piece: usize, step: usize) -> S::F32 {
        // Each byte is `16 * (high - 8) + low`, and rounding its sixteenth parts the two.
        let both = simd.load_i8(&self.multiples[piece].as_chunks().0[vector]);
        let nearly = simd.mul_add(both, simd.splat(1.0 / 16.0), simd.splat(-7.5 / 16.0));
        let rounded = simd.add(nearly, simd.splat(ROUNDING));
        let multiples = match step {
            0 => simd.mul_add(simd.sub(simd.splat(ROUNDING), rounded), simd.splat(16.0), both),
            _ => simd.sub(simd.splat(ROUNDING - 8.0), rounded),
        };
        simd.mul(simd.load_f16(&self.units[step].as_chunks().0[vector]), multiples)
    }
}
