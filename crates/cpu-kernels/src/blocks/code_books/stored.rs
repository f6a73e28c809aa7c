//! How a GGUF file has each of these formats. Each type lists the parts of its block, in bytes.

use half::f16;

use super::{CodeBook, grids};
use crate::blocks::levels::NON_LINEAR;
use crate::blocks::narrow::{EACH_BYTE, nibbles, quads_in};
use crate::blocks::{BLOCK_COLUMNS, half_at};

type Slab<const PIECES: usize> = ([u8; BLOCK_COLUMNS], [i8; PIECES]);

/// Times a byte, it gives eight of them.
const EIGHT_TIMES: u64 = 0x0101_0101_0101_0101;

/// So many `bits` of a run of little-endian bytes, from the `first` on. At most 16.
#[inline(always)]
fn bits_at(bytes: &[u8], first: usize, bits: usize) -> usize {
    let own = &bytes[first / 8..=(first + bits - 1) / 8];
    own.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte)) >> (first % 8)
        & ((1 << bits) - 1)
}

#[inline(always)]
fn odd(number: usize) -> i8 {
    (2 * number + 1) as i8
}

/// The eighth makes the number of minus signs even.
#[inline(always)]
fn seven_signs(signs: usize) -> usize {
    signs | (signs.count_ones() as usize % 2) << 7
}

/// A byte for each coordinate of a point.
#[inline(always)]
fn spread(point: u16) -> u64 {
    let halves = (u64::from(point) | u64::from(point) << 24) & 0x00ff_0000_00ff;
    let pairs = (halves | halves << 12) & 0x000f_000f_000f_000f;
    (pairs | pairs << 6) & (3 * EIGHT_TIMES)
}

/// Likewise, for two points of four coordinates.
#[inline(always)]
fn spread_two([first, second]: [u16; 2]) -> u64 {
    let halves = u64::from(first) | u64::from(second) << 32;
    let pairs = (halves | halves << 8) & 0x00ff_00ff_00ff_00ff;
    (pairs | pairs << 4) & (15 * EIGHT_TIMES)
}

/// The codes of eight weights at a time, from their ranks among so many `sizes`, and their signs. The
/// levels are the positive ones from the largest down, and then the negative ones likewise.
#[inline(always)]
fn signed(sizes: u64, octet: impl Fn(usize) -> (u64, usize)) -> [u8; BLOCK_COLUMNS] {
    bytemuck::cast([0, 1, 2, 3].map(|at| {
        let (ranks, signs) = octet(at);
        let own_bit = (signs as u64 * EIGHT_TIMES) & 0x8040_2010_0804_0201;
        let is_negative = (own_bit + 0x7f * EIGHT_TIMES) >> 7 & EIGHT_TIMES;
        ((sizes - 1) * EIGHT_TIMES - ranks + is_negative * sizes).to_le_bytes()
    }))
}

/// The unit, 2 of the multiples' high bits, 4 of their low ones, and 128 of nibbles.
#[derive(Clone, Copy)]
pub(crate) struct Iq4Xs;

impl CodeBook<1> for Iq4Xs {
    const STORED_BYTES: usize = 136;
    const LEVELS: &[i8] = &NON_LINEAR;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<1> {
        let multiple = bits_at(&block[2..], 2 * slab, 2) << 4 | bits_at(&block[4..], 4 * slab, 4);
        (bytemuck::cast(nibbles(&block[8 + 16 * slab..])), [multiple as i8 - 32])
    }
}

/// The unit, 64 of indices, 8 of their ninth bits, 32 of signs, and 4 of multiples.
#[derive(Clone, Copy)]
pub(crate) struct Iq3S;

impl CodeBook<1> for Iq3S {
    const STORED_BYTES: usize = 110;
    const LEVELS: &[i8] = &[15, 13, 11, 9, 7, 5, 3, 1, -15, -13, -11, -9, -7, -5, -3, -1];

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<1> {
        let point = |at: usize| {
            grids::IQ3_S[usize::from(block[2 + at]) | bits_at(&block[66..], at, 1) << 8]
        };
        let codes = signed(8, |octet| {
            let at = 4 * slab + octet;
            (spread_two([point(2 * at), point(2 * at + 1)]), block[74 + at].into())
        });
        (codes, [odd(bits_at(&block[106..], 4 * slab, 4))])
    }
}

/// The unit, 64 of indices, and for each slab 4 with its signs and its multiple.
#[derive(Clone, Copy)]
pub(crate) struct Iq3Xxs;

impl CodeBook<1> for Iq3Xxs {
    const STORED_BYTES: usize = 98;
    const LEVELS: &[i8] = &[62, 52, 44, 36, 28, 20, 12, 4, -62, -52, -44, -36, -28, -20, -12, -4];
    const FACTOR: f32 = 0.25;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<1> {
        let (indices, rest) = (&block[2 + 8 * slab..], &block[66 + 4 * slab..]);
        let codes = signed(8, |octet| {
            let points = [0, 1].map(|at| grids::IQ3_XXS[usize::from(indices[2 * octet + at])]);
            (spread_two(points), seven_signs(bits_at(rest, 7 * octet, 7)))
        });
        (codes, [odd(bits_at(rest, 28, 4))])
    }
}

/// 32 of third bits, 64 of low bits, 8 of the multiples' low bits, 4 of their high ones, and the unit.
#[derive(Clone, Copy)]
pub(crate) struct Q3K;

impl CodeBook<2> for Q3K {
    const STORED_BYTES: usize = 110;
    const LEVELS: &[i8] = &[-4, -3, -2, -1, 0, 1, 2, 3];

    fn unit(block: &[u8]) -> f16 {
        half_at(block, 108)
    }

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let mut quads = quads_in::<8>(&block[32 + slab / 4 * 32..]);
        for (quad, thirds) in quads.iter_mut().zip(quads_in::<8>(block)) {
            *quad = *quad >> (slab % 4 * 2) & (3 * EACH_BYTE) | (thirds >> slab & EACH_BYTE) << 2;
        }
        let multiple = |at: usize| {
            let (low, high) =
                (block[96 + at % 8] >> (at / 8 * 4), block[104 + at % 4] >> (at / 4 * 2));
            (low & 15 | (high & 3) << 4).cast_signed() - 32
        };
        (bytemuck::cast(quads), [multiple(2 * slab), multiple(2 * slab + 1)])
    }
}

const IQ2_LEVELS: &[i8] = &[43, 25, 8, -43, -25, -8];

/// The unit, 32 of indices, 32 of signs, 8 of the indices' high bits, and 8 of multiples.
#[derive(Clone, Copy)]
pub(crate) struct Iq2S;

impl CodeBook<2> for Iq2S {
    const STORED_BYTES: usize = 82;
    const LEVELS: &[i8] = IQ2_LEVELS;
    const FACTOR: f32 = 0.125;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let codes = signed(3, |octet| {
            let at = 4 * slab + octet;
            let index = usize::from(block[2 + at]) | bits_at(&block[66..], 2 * at, 2) << 8;
            (spread(grids::IQ2_S[index]), block[34 + at].into())
        });
        (codes, [0, 4].map(|first| odd(bits_at(&block[74 + slab..], first, 4))))
    }
}

/// The unit, 32 times 2 with an index and its signs, and 8 of multiples.
#[derive(Clone, Copy)]
pub(crate) struct Iq2Xs;

impl CodeBook<2> for Iq2Xs {
    const STORED_BYTES: usize = 74;
    const LEVELS: &[i8] = IQ2_LEVELS;
    const FACTOR: f32 = 0.125;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let codes = signed(3, |octet| {
            let both = bits_at(&block[2 + 8 * slab..], 16 * octet, 16);
            (spread(grids::IQ2_XS[both & 511]), seven_signs(both >> 9))
        });
        (codes, [0, 4].map(|first| odd(bits_at(&block[66 + slab..], first, 4))))
    }
}

/// The unit, and for each slab 4 of indices, and 4 with its signs and its multiple.
#[derive(Clone, Copy)]
pub(crate) struct Iq2Xxs;

impl CodeBook<2> for Iq2Xxs {
    const STORED_BYTES: usize = 66;
    const LEVELS: &[i8] = IQ2_LEVELS;
    const FACTOR: f32 = 0.125;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let (indices, rest) = block[2 + 8 * slab..].split_at(4);
        let codes = signed(3, |octet| {
            let point = grids::IQ2_XXS[usize::from(indices[octet])];
            (spread(point), seven_signs(bits_at(rest, 7 * octet, 7)))
        });
        (codes, [odd(bits_at(rest, 28, 4)); 2])
    }
}

/// In eighths: 1, 0 and -1, all shifted up, and then all shifted down.
const IQ1_LEVELS: &[i8] = &[9, 1, -7, 7, -1, -9];

/// The unit, 32 of indices, and for each slab 2 with their high bits, its multiple and its shift.
#[derive(Clone, Copy)]
pub(crate) struct Iq1S;

impl CodeBook<2> for Iq1S {
    const STORED_BYTES: usize = 50;
    const LEVELS: &[i8] = IQ1_LEVELS;
    const FACTOR: f32 = 0.125;

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let rest = bits_at(&block[34..], 16 * slab, 16);
        let codes = signed(3, |octet| {
            let index = usize::from(block[2 + 4 * slab + octet]) | (rest >> (3 * octet) & 7) << 8;
            (spread(grids::IQ1_S[index]), 255 * (rest >> 15))
        });
        (codes, [odd(rest >> 12 & 7); 2])
    }
}

/// 32 of indices, 16 with their high bits and shifts, and 4 times 2 with four multiples and a quarter
/// of the unit.
#[derive(Clone, Copy)]
pub(crate) struct Iq1M;

impl CodeBook<2> for Iq1M {
    const STORED_BYTES: usize = 56;
    const LEVELS: &[i8] = IQ1_LEVELS;
    const FACTOR: f32 = 0.125;

    fn unit(block: &[u8]) -> f16 {
        f16::from_bits((0..4).map(|at| u16::from(block[49 + 2 * at] >> 4) << (4 * at)).sum())
    }

    #[inline(always)]
    fn slab(block: &[u8], slab: usize) -> Slab<2> {
        let codes = signed(3, |octet| {
            let at = 4 * slab + octet;
            let rest = bits_at(&block[32..], 4 * at, 4);
            (spread(grids::IQ1_S[usize::from(block[at]) | (rest & 7) << 8]), 255 * (rest >> 3))
        });
        let first = slab / 2 * 16 + slab % 2 * 6;
        (codes, [first, first + 3].map(|first| odd(bits_at(&block[48..], first, 3))))
    }
}
