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
    let tiles = rows.div_ceil(TILE_ROWS);
    let (height, taller) = (rows / tiles.max(1), rows % tiles.max(1));
    let start = move |tile: usize| tile * height + tile.min(taller);
    (0..tiles).map(move |tile| start(tile)..start(tile + 1))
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
    /// Counting is a sixth of the instructions, which tells on a core that is shared or narrow. But
    /// unrolling costs address registers.
    const IS_UNROLLED: bool;

    /// # Safety
    ///
    /// The tile has such a term and such a row.
    unsafe fn scalar<const ROWS: usize>(self, term: usize, row: usize) -> f32;

    /// # Safety
    ///
    /// The tile has such a term and such a vector.
    unsafe fn vector(self, term: usize, vector: usize) -> *const Lanes;

    /// Called once for each term, to fetch a little of what a later tile needs.
    #[inline(always)]
    fn prefetch<S: Simd>(self, _simd: S, _term: usize) {}
}

/// Sums some `terms`, for `ROWS` rows of `VECTORS` vectors.
///
/// # Safety
///
/// `factors` has those terms for a tile of this size, and `sink` room for it.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, F: Factors, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    factors: F,
    terms: &Range<usize>,
    sink: &mut impl Sink,
) {
    let mut tile = [[simd.splat(0.0); VECTORS]; ROWS];
    let mut term = terms.start;
    // SAFETY: the caller's duties are the same.
    unsafe {
        while F::IS_UNROLLED && ROWS + 1 >= TILE_ROWS && term + 4 <= terms.end {
            add_term(simd, factors, term, &mut tile);
            add_term(simd, factors, term + 1, &mut tile);
            add_term(simd, factors, term + 2, &mut tile);
            add_term(simd, factors, term + 3, &mut tile);
            term += 4;
        }
        for term in term..terms.end {
            add_term(simd, factors, term, &mut tile);
        }
        sink.put(simd, tile);
    }
}

/// # Safety
///
/// `factors` has this term for a tile of this size.
#[inline(always)]
unsafe fn add_term<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    factors: impl Factors,
    term: usize,
    tile: &mut Tile<S, ROWS, VECTORS>,
) {
    factors.prefetch(simd, term);
    let mut vectors = [simd.splat(0.0); VECTORS];
    for (at, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's duty.
        *vector = simd.load(unsafe { &*factors.vector(term, at) });
    }
    for (row, sums) in tile.iter_mut().enumerate() {
        // SAFETY: as above.
        let scalar = simd.splat(unsafe { factors.scalar::<ROWS>(term, row) });
        for at in 0..VECTORS {
            sums[at] = simd.mul_add(scalar, vectors[at], sums[at]);
        }
    }
}

/// Like [`multiply`], for 1 to [`TILE_ROWS`] `rows`.
///
/// # Safety
///
/// As for [`multiply`].
#[inline(always)]
pub(super) unsafe fn multiply_rows<S: Simd, const VECTORS: usize>(
    simd: S,
    rows: usize,
    factors: impl Factors,
    terms: &Range<usize>,
    sink: &mut impl Sink,
) {
    // SAFETY: the caller's duties are the same.
    unsafe {
        match rows {
            1 => multiply::<S, _, 1, VECTORS>(simd, factors, terms, sink),
            2 => multiply::<S, _, 2, VECTORS>(simd, factors, terms, sink),
            3 => multiply::<S, _, 3, VECTORS>(simd, factors, terms, sink),
            4 => multiply::<S, _, 4, VECTORS>(simd, factors, terms, sink),
            5 => multiply::<S, _, 5, VECTORS>(simd, factors, terms, sink),
            _ => multiply::<S, _, 6, VECTORS>(simd, factors, terms, sink),
        }
    }
}
