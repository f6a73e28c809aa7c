//! Q3_K and the IQ formats with blocks of 256: codes for a few levels, and scales that are multiples of a unit.
//!
//! A file names several weights at once, by an index into a grid. Looking that up for every token would
//! be slower than the memory, so it is done once, and each weight then has a code of 3 or 4 bits.
#![expect(unsafe_code)]

mod grids;
mod stored;

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use half::f16;

pub(crate) use self::stored::{Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs, Iq4Xs, Q3K};
use super::bytes::ByteInput;
use super::levels::{Levels, nearest_levels};
use super::narrow::{Codes, extreme};
use super::{BLOCK_COLUMNS, BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock};
use crate::simd::Simd;

const SLABS: usize = 8;

/// How a file has a block. A weight is `level × unit × FACTOR × multiple`.
pub(crate) trait CodeBook<const PIECES: usize>: Copy + 'static {
    const STORED_BYTES: usize;
    /// None is larger than the first.
    const LEVELS: &[i8];
    const FACTOR: f32 = 1.0;

    fn unit(block: &[u8]) -> f16 {
        super::half_at(block, 0)
    }

    /// The codes, and the multiple of each piece.
    fn slab(block: &[u8], slab: usize) -> ([u8; BLOCK_COLUMNS], [i8; PIECES]);
}

/// One cache line. With it in each block, formats of one size share their product.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    levels: Levels,
    factor: f32,
    unused: [u8; 44],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct BookBlock<Book, const BITS: usize, const PIECES: usize> {
    header: Header,
    units: [f16; PANEL_ROWS],
    multiples: [[[i8; PANEL_ROWS]; PIECES]; SLABS],
    codes: [Codes<BITS>; SLABS],
    book: PhantomData<Book>,
}

/// Each slab has one scale.
pub(crate) type FourBitBook<Book> = BookBlock<Book, 4, 1>;
/// Each half of a slab has one.
pub(crate) type ThreeBitBook<Book> = BookBlock<Book, 3, 2>;

// SAFETY: it holds only numbers, in parts that are multiples of 64 bytes long, so it has no padding.
unsafe impl<Book: Copy + 'static, const BITS: usize, const PIECES: usize> Zeroable
    for BookBlock<Book, BITS, PIECES>
{
}
// SAFETY: as above.
unsafe impl<Book: Copy + 'static, const BITS: usize, const PIECES: usize> Pod
    for BookBlock<Book, BITS, PIECES>
{
}

const _: () = assert!(size_of::<FourBitBook<Iq4Xs>>() == PANEL_ROWS * 140);
const _: () = assert!(size_of::<ThreeBitBook<Q3K>>() == PANEL_ROWS * 116);

/// Stands for all the others in a product, which reads nothing of it.
#[derive(Clone, Copy)]
pub(crate) struct AnyBook;

impl<const PIECES: usize> CodeBook<PIECES> for AnyBook {
    const STORED_BYTES: usize = 0;
    const LEVELS: &[i8] = &[];

    fn slab(_: &[u8], _: usize) -> ([u8; BLOCK_COLUMNS], [i8; PIECES]) {
        unreachable!("no file has it")
    }
}

impl<Book: CodeBook<PIECES>, const BITS: usize, const PIECES: usize> BookBlock<Book, BITS, PIECES> {
    fn set_unit(&mut self, row: usize, unit: f16) {
        const { assert!(PIECES == Codes::<BITS>::PIECES) };
        (self.header.levels, self.header.factor) = (Levels::new(Book::LEVELS), Book::FACTOR);
        self.units[row] = unit;
    }

    fn scales(&self, row: usize, slab: usize) -> [f32; PIECES] {
        let unit = self.units[row].to_f32() * Book::FACTOR;
        self.multiples[slab].each_ref().map(|multiples| unit * f32::from(multiples[row]))
    }
}

impl<Book: CodeBook<PIECES>, const BITS: usize, const PIECES: usize> WeightBlock
    for BookBlock<Book, BITS, PIECES>
{
    type Multiplied = BookBlock<AnyBook, BITS, PIECES>;

    const STORED_BYTES: usize = Book::STORED_BYTES;

    /// Each weight on its own, so the result need not lie on the format's grid.
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let wanted = |piece: &[f32]| extreme(piece) / f32::from(Book::LEVELS[0]) / Book::FACTOR;
        let pieces = || values.as_flattened().chunks(BLOCK_COLUMNS / PIECES).map(wanted);
        self.set_unit(row, f16::from_f32(pieces().fold(0.0, |a, b| b.abs().max(a)) / 127.0));
        for (multiples, wanted) in self.multiples.as_flattened_mut().iter_mut().zip(pieces()) {
            multiples[row] = (wanted / self.units[row].to_f32()).round() as i8;
        }
        for (slab, values) in values.iter().enumerate() {
            let (scales, halves) = (self.scales(row, slab), values.as_chunks::<16>().0);
            let codes =
                [0, 1].map(|at| nearest_levels(&halves[at], scales[at % PIECES], Book::LEVELS));
            self.codes[slab].set_row(row, &bytemuck::cast(codes));
        }
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        self.set_unit(row, Book::unit(bytes));
        for slab in 0..SLABS {
            let (codes, multiples) = Book::slab(bytes, slab);
            self.codes[slab].set_row(row, &codes);
            for (all, own) in self.multiples[slab].iter_mut().zip(multiples) {
                all[row] = own;
            }
        }
    }

    fn row(&self, row: usize, slab: usize) -> BlockRow {
        let scales = self.scales(row, slab);
        let scale = |column| scales[column * PIECES / BLOCK_COLUMNS];
        Levels::new(Book::LEVELS).row(self.codes[slab].bytes(row), scale)
    }

    fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        Some(SlabCodes {
            quads: self.codes[slab].quads(row),
            units: [self.units[row].to_bits(), 0],
            multiples: [0, PIECES - 1].map(|piece| self.multiples[slab][piece][row]),
            levels: Levels::new(Book::LEVELS).signed(),
            factor: Book::FACTOR,
        })
    }
}

impl<const BITS: usize, const PIECES: usize> Quantized for BookBlock<AnyBook, BITS, PIECES> {
    type Rounded = ByteInput<PIECES>;

    const SLAB_COUNT: usize = SLABS;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, slab: usize, at: usize) -> S::Quads {
        self.header.levels.look_up(simd, self.codes[slab].load_quad::<S, QUAD>(simd, at))
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, [slab, piece]: [usize; 2], at: usize) -> [S::Register; 2] {
        let units = simd.mul(simd.load_f16(&self.units, at), simd.splat(self.header.factor));
        [simd.mul(units, simd.load_i8(&self.multiples[slab][piece], at)); 2]
    }
}
