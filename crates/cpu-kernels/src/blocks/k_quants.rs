//! Q4_K, Q5_K and Q6_K: 256 codes, whose slabs' steps are small multiples of f16 units.
#![expect(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::narrow::{Codes, EACH_BYTE, NarrowInput, bounds, extreme, nearest_codes};
use super::rounded::{QUADS, each_quad};
use super::words::{are_whole, words_from};
use super::{
    BLOCK_COLUMNS, BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock, bits_of_units, half_at,
    set_each_stored,
};
use crate::simd::{SIDE, Simd};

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
    fn row_steps(&self, row: usize, slab: usize, half: usize) -> [f32; 2] {
        let step = |unit: usize, multiple: usize| {
            self.units[unit][row].to_f32() * f32::from(self.slabs[slab].multiples[multiple][row])
        };
        if STEPS == 2 { [step(0, 0), step(1, 1)] } else { [step(0, half), -32.0 * step(0, half)] }
    }

    /// Takes all but the units of `N` rows from the `first` on.
    #[inline(always)]
    fn set_slabs<const N: usize>(&mut self, first: usize, words: &Words<N>) {
        for (index, slab) in self.slabs.iter_mut().enumerate() {
            let (quads, multiples) = if STEPS == 2 {
                with_least::<BITS, N>(index, words)
            } else {
                of_six_bits(index, words)
            };
            slab.codes.set_rows(first, &quads);
            for (all, own) in slab.multiples.iter_mut().zip(&multiples) {
                all[first..first + N].iter_mut().zip(own).for_each(|(all, &own)| *all = own as i8);
            }
        }
    }

    #[inline(always)]
    fn set_units(&mut self, row: usize, bytes: &[u8]) {
        for (at, units) in self.units.iter_mut().enumerate() {
            units[row] = half_at(bytes, if STEPS == 2 { 2 * at } else { 208 });
        }
    }
}

/// Each word that a file has for a block, of `N` rows.
type Words<const N: usize> = [[u32; N]; 52];
/// A slab's quads, and its multiples in their lowest bytes.
type Unpacked<const N: usize> = ([[u32; N]; QUADS], [[u32; N]; 2]);

#[inline(always)]
fn each_row<const N: usize>(a: &[u32; N], b: &[u32; N], of: impl Fn(u32, u32) -> u32) -> [u32; N] {
    let mut results = [0; N];
    for row in 0..N {
        results[row] = of(a[row], b[row]);
    }
    results
}

/// A slab of Q4_K or Q5_K. The file has both units, 16 multiples of 6 bits in 12 bytes, any fifth bits,
/// and the nibbles.
#[inline(always)]
fn with_least<const BITS: usize, const N: usize>(slab: usize, words: &Words<N>) -> Unpacked<N> {
    let nibbles = &words[4 + QUADS * (BITS - 4 + slab / 2)..];
    let quads = each_quad!(QUAD => each_row(&nibbles[QUAD], &words[4 + QUAD], |nibbles, fifths| {
        let fifths = if BITS == 5 { fifths >> slab & EACH_BYTE } else { 0 };
        nibbles >> (slab % 2 * 4) & (15 * EACH_BYTE) | fifths << 4
    }));
    // The last four slabs' multiples have their top bits above the first four's.
    let multiple = |first: u32, last: u32| match (slab < 4, first >> (slab % 4 * 8)) {
        (true, byte) => byte & 63,
        (false, byte) => (byte >> 6 & 3) << 4 | last >> (slab % 4 * 8) & 15,
    };
    let least =
        each_row(&words[2], &words[3], |first, last| multiple(first, last >> 4).wrapping_neg());
    (quads, [each_row(&words[1], &words[3], multiple), least])
}

/// A slab of Q6_K. The file has 128 bytes of nibbles, 64 of high bits, 16 multiples, and the unit.
#[inline(always)]
fn of_six_bits<const N: usize>(slab: usize, words: &Words<N>) -> Unpacked<N> {
    let (nibbles, highs) =
        (&words[(slab / 4 * 2 + slab % 2) * QUADS..], &words[32 + slab / 4 * QUADS..]);
    let quads = each_quad!(QUAD => each_row(&nibbles[QUAD], &highs[QUAD], |nibbles, highs| {
        let highs = highs >> (slab % 4 * 2) & (3 * EACH_BYTE);
        nibbles >> (slab % 4 / 2 * 4) & (15 * EACH_BYTE) | highs << 4
    }));
    let mut multiples = [words[48 + slab / 2]; 2];
    for (half, multiples) in multiples.iter_mut().enumerate() {
        multiples.iter_mut().for_each(|word| *word >>= slab % 2 * 16 + half * 8);
    }
    (quads, multiples)
}

impl<const BITS: usize, const STEPS: usize> WeightBlock for KBlock<BITS, STEPS> {
    type Multiplied = Self;

    const STORED_BYTES: usize = if STEPS == 2 { 144 + 32 * (BITS - 4) } else { 210 };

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
                nearest_codes(values, self.row_steps(row, slab, half), largest, codes);
            }
            self.slabs[slab].codes.set_row(row, &codes);
        }
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        let mut words: Words<1> = [[0]; _];
        for (word, &bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
            *word = [u32::from_le_bytes(bytes)];
        }
        self.set_slabs(row, &words);
        self.set_units(row, bytes);
    }

    #[inline(always)]
    fn set_all_stored<S: Simd>(&mut self, simd: S, rows: &[&[u8]; PANEL_ROWS]) {
        if !are_whole(rows, Self::STORED_BYTES) {
            return set_each_stored(self, rows);
        }
        let (mut words, len): (Words<PANEL_ROWS>, _) = ([[0; _]; _], Self::STORED_BYTES / 4);
        for first in (0..len).step_by(SIDE) {
            // The last eight overlap those before.
            let first = first.min(len - SIDE);
            words[first..first + SIDE].copy_from_slice(&words_from(simd, rows, 4 * first));
        }
        self.set_slabs(0, &words);
        rows.iter().enumerate().for_each(|(row, bytes)| self.set_units(row, bytes));
    }

    fn row(&self, row: usize, slab: usize) -> BlockRow {
        let steps = [0, 1].map(|half| self.row_steps(row, slab, half));
        self.slabs[slab].codes.row(row, |column| steps[column / 16])
    }

    fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        let Slab { codes, multiples } = &self.slabs[slab];
        let (units, multiples) =
            (bits_of_units(&self.units, row), multiples.each_ref().map(|it| it[row]));
        Some(SlabCodes { quads: codes.quads(row), units, multiples, ..Default::default() })
    }
}

impl<const BITS: usize, const STEPS: usize> Quantized for KBlock<BITS, STEPS> {
    type Rounded = NarrowInput<BITS, STEPS>;

    const SLAB_COUNT: usize = SLABS;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, slab: usize, at: usize) -> S::Quads {
        self.slabs[slab].codes.load_quad::<S, QUAD>(simd, at)
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, [slab, piece]: [usize; 2], at: usize) -> [S::Register; 2] {
        let multiples = &self.slabs[slab].multiples;
        simd.mul(
            [simd.load_f16(&self.units[0], at), simd.load_f16(&self.units[STEPS - 1], at)],
            [simd.load_i8(&multiples[piece], at), simd.load_i8(&multiples[1], at)],
        )
    }
}
