//! Q4_K, Q5_K and Q6_K: 256 codes, whose slabs' steps are small multiples of f16 units.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{
    Codes, EACH_BYTE, NarrowInput, Steps, bounds, extreme, nearest_codes, quads_in,
};
use super::{
    BLOCK_COLUMNS, BlockRow, PANEL_ROWS, SlabCodes, Sums, WeightBlock, bits_of_units, half_at,
};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

const SLABS: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
struct Slab<const BITS: usize> {
    codes: Codes<BITS>,
    /// Whole bytes, even where the file has 6 bits: 3% more to read, and nothing to unpack.
    multiples: [[i8; PANEL_ROWS]; 2],
}

/// With two `STEPS`, it is Q4_K or Q5_K: a slab's scale is a multiple of the first, and its least
/// value a negative multiple of the second. With one, it is Q6_K: each half of a slab has a scale,
/// and the code 32 stands for zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct KBlock<const BITS: usize, const STEPS: usize> {
    units: [[f16; PANEL_ROWS]; STEPS],
    slabs: [Slab<BITS>; SLABS],
}

// SAFETY: it holds only arrays of numbers, each a multiple of 64 bytes long, so it has no padding.
unsafe impl<const BITS: usize, const STEPS: usize> Zeroable for KBlock<BITS, STEPS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize, const STEPS: usize> Pod for KBlock<BITS, STEPS> {}

const _: () = assert!(size_of::<KBlock<4, 2>>() == PANEL_ROWS * 148);
const _: () = assert!(size_of::<KBlock<6, 1>>() == PANEL_ROWS * 210);

impl<const BITS: usize, const STEPS: usize> KBlock<BITS, STEPS> {
    /// The scale and the least value of one half of a slab's row.
    fn steps(&self, row: usize, slab: usize, half: usize) -> [f32; 2] {
        let step = |unit: usize, multiple: usize| {
            self.units[unit][row].to_f32() * f32::from(self.slabs[slab].multiples[multiple][row])
        };
        if STEPS == 2 { [step(0, 0), step(1, 1)] } else { [step(0, half), -32.0 * step(0, half)] }
    }

    /// The file has both units, 16 multiples of 6 bits in 12 bytes, any fifth bits, and the
    /// nibbles.
    #[inline(always)]
    fn set_stored_with_least(&mut self, row: usize, bytes: &[u8]) {
        let (multiples, fifths, nibbles) =
            (&bytes[4..16], &bytes[16..48], &bytes[16 + 32 * (BITS - 4)..]);
        for (index, slab) in self.slabs.iter_mut().enumerate() {
            let mut quads = quads_in(&nibbles[index / 2 * 32..]);
            for (quad, fifths) in quads.iter_mut().zip(quads_in::<8>(fifths)) {
                let fifths = if BITS == 5 { fifths >> index & EACH_BYTE } else { 0 };
                *quad = *quad >> (index % 2 * 4) & (15 * EACH_BYTE) | fifths << 4;
            }
            slab.codes.set_quads(row, &quads);
            // The last four slabs' multiples have their top bits above the first four's.
            let multiple = |kind: usize| match (index < 4, multiples[4 * kind + index % 4]) {
                (true, byte) => byte & 63,
                (false, byte) => byte >> 6 << 4 | multiples[4 + index] >> (4 * kind) & 15,
            };
            slab.multiples[0][row] = multiple(0).cast_signed();
            slab.multiples[1][row] = -multiple(1).cast_signed();
        }
        for (at, units) in self.units.iter_mut().enumerate() {
            units[row] = half_at(bytes, 2 * at);
        }
    }

    /// The file has 128 bytes of nibbles, 64 of high bits, 16 multiples, and the unit.
    #[inline(always)]
    fn set_stored_q6(&mut self, row: usize, bytes: &[u8]) {
        for (index, slab) in self.slabs.iter_mut().enumerate() {
            let mut quads = quads_in(&bytes[index / 4 * 64 + index % 2 * 32..]);
            for (quad, highs) in quads.iter_mut().zip(quads_in::<8>(&bytes[128 + index / 4 * 32..]))
            {
                let highs = highs >> (index % 4 * 2) & (3 * EACH_BYTE);
                *quad = *quad >> (index % 4 / 2 * 4) & (15 * EACH_BYTE) | highs << 4;
            }
            slab.codes.set_quads(row, &quads);
            for (half, multiples) in slab.multiples.iter_mut().enumerate() {
                multiples[row] = bytes[192 + 2 * index + half].cast_signed();
            }
        }
        self.units[0][row] = half_at(bytes, 208);
    }
}

impl<const BITS: usize, const STEPS: usize> WeightBlock for KBlock<BITS, STEPS> {
    type Input = NarrowInput<BITS, STEPS>;
    type Multiplied = Self;

    const SLABS: usize = SLABS;
    const STORED_BYTES: usize = if STEPS == 2 { 144 + 32 * (BITS - 4) } else { 210 };
    const TILE_ROWS: [usize; 2] = [4, 6];

    /// By each slab's range alone. llama.cpp searches for better steps, and so rounds more finely.
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let largest = Codes::<BITS>::LARGEST;
        let wanted: [[f32; 2]; SLABS] = std::array::from_fn(|slab| match bounds(&values[slab]) {
            [least, most] if STEPS == 2 => {
                [(most - least.min(0.0)) / f32::from(largest), least.min(0.0)]
            }
            _ => [0, 16].map(|first| extreme(&values[slab][first..first + 16]) / -32.0),
        });
        for kind in 0..2 {
            let (unit, most) = if STEPS == 2 { (kind, 63.0) } else { (0, 127.0) };
            let all = wanted.as_flattened().iter().skip(unit).step_by(STEPS);
            self.units[unit][row] = f16::from_f32(all.fold(0.0, |a, b| b.abs().max(a)) / most);
            for (slab, wanted) in self.slabs.iter_mut().zip(&wanted) {
                let multiple = (wanted[kind] / self.units[unit][row].to_f32()).round();
                slab.multiples[kind][row] = multiple.clamp(-most, most) as i8;
            }
        }
        for (slab, values) in values.iter().enumerate() {
            let mut codes = [0; BLOCK_COLUMNS];
            for (half, (codes, values)) in codes.chunks_mut(16).zip(values.chunks(16)).enumerate() {
                nearest_codes(values, self.steps(row, slab, half), largest, codes);
            }
            self.slabs[slab].codes.set_row(row, &codes);
        }
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        if STEPS == 2 {
            self.set_stored_with_least(row, bytes);
        } else {
            self.set_stored_q6(row, bytes);
        }
    }

    fn row(&self, row: usize, slab: usize) -> BlockRow {
        let steps = [0, 1].map(|half| self.steps(row, slab, half));
        self.slabs[slab].codes.row(row, |column| steps[column / 16])
    }

    fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        let Slab { codes, multiples } = &self.slabs[slab];
        let (units, multiples) =
            (bits_of_units(&self.units, row), multiples.each_ref().map(|it| it[row]));
        Some(SlabCodes { quads: codes.quads(row), units, multiples, ..Default::default() })
    }

    #[inline(always)]
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (index, first_vector): (usize, usize),
        inputs: &[Self::Input; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        if index == 0 {
            prefetch.step(simd, &self.units);
        }
        let Slab { codes, multiples } = &self.slabs[index];
        let steps = SlabSteps { units: &self.units, multiples };
        codes.accumulate(simd, (steps, first_vector), inputs, sums, prefetch);
        prefetch.step(simd, multiples);
    }
}

#[derive(Clone, Copy)]
struct SlabSteps<'a, const STEPS: usize> {
    units: &'a [[f16; PANEL_ROWS]; STEPS],
    multiples: &'a [[i8; PANEL_ROWS]; 2],
}

impl<const STEPS: usize> Steps for SlabSteps<'_, STEPS> {
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, vector: usize, piece: usize, step: usize) -> S::F32 {
        let multiples = simd.load_i8(&self.multiples[piece + step].as_chunks().0[vector]);
        simd.mul(simd.load_f16(&self.units[step].as_chunks().0[vector]), multiples)
    }
}
