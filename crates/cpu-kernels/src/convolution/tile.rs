//! The register tile of the matrix products: a few rows of broadcast scalars, times a strip of
//! vectors.
#![expect(unsafe_code)]

use std::ops::Range;

use super::{LANES, Lanes};
use crate::Isa;
use crate::simd::Simd;

/// The most rows of a register tile. Six rows of 16 lanes fill AVX2's registers and NEON's, and
/// six of 64 fill AVX-512's.
pub const TILE_ROWS: usize = 6;

/// How many vectors wide a register tile of [`TILE_ROWS`] rows is.
pub fn strip_vectors(isa: Isa) -> usize {
    if isa.register_width() == LANES { 4 } else { 1 }
}

/// Cuts `rows` into register tiles. They are nearly equal, because one of a row or two is slow.
#[inline(always)]
pub fn tile_rows(rows: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    even_parts(rows, TILE_ROWS)
}

/// Cuts `len` into as few parts of at `most` so many as can be.
#[inline(always)]
pub(super) fn even_parts(
    len: usize,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let parts = len.div_ceil(most);
    let (each, longer) = (len / parts.max(1), len % parts.max(1));
    let start = move |part: usize| part * each + part.min(longer);
    (0..parts).map(move |part| start(part)..start(part + 1))
}

/// The terms of a sum, in pieces.
#[inline(always)]
pub(super) fn pieces(depth: usize, len: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    (0..depth.div_ceil(len)).map(move |piece| piece * len..depth.min((piece + 1) * len))
}

/// The sums of a register tile.
pub(super) type Tile<S, const ROWS: usize, const VECTORS: usize> =
    [[<S as Simd>::F32; VECTORS]; ROWS];

/// Takes a register tile's sums. Its loops must be simple enough for the compiler to unroll, or the
/// tile leaves the registers; so they check no bounds.
pub(super) trait Sink {
    /// # Safety
    ///
    /// The sink has room for a tile of this size.
    unsafe fn put<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        tile: Tile<S, ROWS, VECTORS>,
    );
}

/// A tile's sums in memory, with its rows `pitch` vectors apart.
pub(super) struct Stored {
    pub(super) sums: *mut Lanes,
    pub(super) pitch: usize,
    /// Whether they hold earlier pieces, or nothing yet.
    pub(super) is_begun: bool,
}

impl Stored {
    /// # Safety
    ///
    /// As for [`Sink::put`].
    #[inline(always)]
    pub(super) unsafe fn add_to<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        tile: &mut Tile<S, ROWS, VECTORS>,
    ) {
        if self.is_begun {
            for (row, vectors) in tile.iter_mut().enumerate() {
                for (at, sums) in vectors.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the room.
                    let earlier = unsafe { &*self.sums.add(row * self.pitch + at) };
                    *sums = simd.add(simd.load(earlier), *sums);
                }
            }
        }
    }
}

impl Sink for Stored {
    #[inline(always)]
    unsafe fn put<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        mut tile: Tile<S, ROWS, VECTORS>,
    ) {
        // SAFETY: the caller vouches for the room.
        unsafe {
            self.add_to(simd, &mut tile);
            for (row, vectors) in tile.iter().enumerate() {
                for (at, &sums) in vectors.iter().enumerate() {
                    *self.sums.add(row * self.pitch + at) = simd.to_array(sums);
                }
            }
        }
    }
}

/// The two factors of a register tile.
pub(super) trait Factors: Copy {
    /// # Safety
    ///
    /// There are such terms for a tile of this size.
    unsafe fn add_terms<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        terms: &Range<usize>,
        tile: &mut Tile<S, ROWS, VECTORS>,
    );
}

/// A `for` loop over the terms of a tile of `ROWS` rows, four at a time for the tiles that do most
/// of the work. Counting would be a sixth of their instructions, which tells on a core that is
/// narrow, or shared with another thread. The body can also be told its `turn` among the four.
macro_rules! unrolled {
    ($term:ident in $terms:expr, $body:block) => { unrolled!($term, _turn in $terms, $body) };
    ($term:ident, $turn:ident in $terms:expr, $body:block) => {
        let Range { mut start, end } = $terms;
        while ROWS + 1 >= $crate::convolution::TILE_ROWS && start + 4 <= end {
            unrolled!($term, $turn = start + [0 1 2 3], $body);
            start += 4;
        }
        for $term in start..end {
            let $turn = 0_usize;
            $body
        }
    };
    ($term:ident, $turn:ident = $start:ident + [$($offset:literal)*], $body:block) => {
        $(let ($term, $turn): (usize, usize) = ($start + $offset, $offset); $body)*
    };
}
pub(super) use unrolled;

/// Sums some `terms`, for `ROWS` rows of `VECTORS` vectors.
///
/// # Safety
///
/// `factors` has those terms for a tile of this size, and `sink` room for it.
#[inline(always)]
unsafe fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    factors: impl Factors,
    terms: &Range<usize>,
    sink: &mut impl Sink,
) {
    let mut tile = [[simd.splat(0.0); VECTORS]; ROWS];
    // SAFETY: the caller's duties are the same.
    unsafe {
        factors.add_terms(simd, terms, &mut tile);
        sink.put(simd, tile);
    }
}

/// Adds one term: a scalar for each row, times a vector for each column. Both come with their
/// pitch.
///
/// # Safety
///
/// All of those can be read.
#[inline(always)]
pub(super) unsafe fn add_products<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    (scalars, scalar_pitch): (*const f32, usize),
    vectors: (*const Lanes, usize),
    tile: &mut Tile<S, ROWS, VECTORS>,
) {
    let mut rows = [scalars; ROWS];
    for (at, row) in rows.iter_mut().enumerate() {
        // SAFETY: the caller's duty.
        *row = unsafe { row.add(at * scalar_pitch) };
    }
    // SAFETY: as above.
    unsafe { add_products_from(simd, (rows, 0), vectors, tile) };
}

/// Likewise, where each row's scalar lies at an offset from a place of its own.
///
/// # Safety
///
/// As for [`add_products`].
#[inline(always)]
pub(super) unsafe fn add_products_from<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    (rows, offset): ([*const f32; ROWS], usize),
    (vectors, vector_pitch): (*const Lanes, usize),
    tile: &mut Tile<S, ROWS, VECTORS>,
) {
    let mut loaded = [simd.splat(0.0); VECTORS];
    for (at, vector) in loaded.iter_mut().enumerate() {
        // SAFETY: the caller's duty.
        *vector = simd.load(unsafe { &*vectors.add(at * vector_pitch) });
    }
    for (row, sums) in tile.iter_mut().enumerate() {
        // SAFETY: as above.
        let scalar = simd.splat(unsafe { *rows[row].add(offset) });
        for at in 0..VECTORS {
            sums[at] = simd.mul_add(scalar, loaded[at], sums[at]);
        }
    }
    for sums in tile {
        for sums in sums {
            *sums = simd.settled(*sums);
        }
    }
}

/// In the place of a number of rows: as many as it takes.
pub(super) const ANY: usize = 0;

/// Like [`multiply`], for `ROWS` rows or, if that is [`ANY`], for 1 to [`TILE_ROWS`] `rows`.
///
/// # Safety
///
/// As for [`multiply`].
#[inline(always)]
pub(super) unsafe fn multiply_rows<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    rows: usize,
    factors: impl Factors,
    terms: &Range<usize>,
    sink: &mut impl Sink,
) {
    // SAFETY: the caller's duties are the same.
    unsafe {
        match if ROWS == ANY { rows } else { ROWS } {
            1 => multiply::<S, 1, VECTORS>(simd, factors, terms, sink),
            2 => multiply::<S, 2, VECTORS>(simd, factors, terms, sink),
            3 => multiply::<S, 3, VECTORS>(simd, factors, terms, sink),
            4 => multiply::<S, 4, VECTORS>(simd, factors, terms, sink),
            5 => multiply::<S, 5, VECTORS>(simd, factors, terms, sink),
            _ => multiply::<S, 6, VECTORS>(simd, factors, terms, sink),
        }
    }
}
