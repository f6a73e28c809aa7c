//! The matrix products whose lanes span filters: one for each point of a transform.
#![expect(unsafe_code)]

use std::ops::Range;

use super::tile::{
    ANY, Factors, Stored, Tile, add_products, multiply_rows, pieces, tile_rows, unrolled,
};
use super::upcoming::Fetcher;
use super::{LANES, Lanes, PIECE, Upcoming};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// The sizes of one matrix product for each point of a [`TileTransform`](super::TileTransform).
#[derive(Clone, Copy, Debug)]
pub struct PointProducts {
    /// How many products there are.
    pub points: usize,
    /// The rows of each.
    pub tiles: usize,
    /// The terms of each sum.
    pub depth: usize,
    /// The columns of each, in vectors of filters.
    pub vectors: usize,
}

/// Each pitch is odd, which spreads a tile's points over the cache's sets.
impl PointProducts {
    /// The vectors from one point's inputs to the next point's.
    pub fn input_pitch(self) -> usize {
        self.depth.div_ceil(LANES).saturating_mul(self.tiles) | 1
    }

    /// The vectors from one point's sums to the next point's.
    pub fn sum_pitch(self) -> usize {
        self.vectors.saturating_mul(self.tiles) | 1
    }
}

/// Multiplies `inputs[point][16 terms][tile]` by `filters[point][vector][term]`, which gives
/// `sums[point][tile][vector]`. Meanwhile it fetches the filters that follow.
pub fn multiply_points(
    isa: Isa,
    sizes: PointProducts,
    (inputs, filters): (&[Lanes], &[Lanes]),
    sums: &mut [Lanes],
    upcoming: &Upcoming,
) {
    let fits = |pitch: usize, len| pitch.saturating_mul(sizes.points) <= len;
    assert!(fits(sizes.input_pitch(), inputs.len()) && fits(sizes.sum_pitch(), sums.len()));
    assert!(fits(sizes.vectors.saturating_mul(sizes.depth), filters.len()));
    isa.run(MultiplyPoints { sizes, inputs, filters, sums, upcoming });
}

struct MultiplyPoints<'a> {
    sizes: PointProducts,
    inputs: &'a [Lanes],
    filters: &'a [Lanes],
    sums: &'a mut [Lanes],
    upcoming: &'a Upcoming,
}

impl Kernel for MultiplyPoints<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let PointProducts { points, tiles, depth, vectors } = self.sizes;
        let strips = if S::PARTS == 1 { vectors.div_ceil(4) } else { vectors };
        let steps = points * strips * tile_rows(tiles).len() * pieces(depth, PIECE).len();
        let fetcher = &mut self.upcoming.spread_over(steps);
        for point in 0..points {
            let mut done = 0;
            if S::PARTS == 1 {
                done = self.strips::<S, ANY, 4>(simd, point, done, fetcher);
                done = self.strips::<S, ANY, 2>(simd, point, done, fetcher);
            } else if tiles == 1 {
                done = self.strips::<S, 1, 4>(simd, point, done, fetcher);
            }
            self.strips::<S, ANY, 1>(simd, point, done, fetcher);
        }
    }
}

impl MultiplyPoints<'_> {
    /// As many as fit after the vectors that are `done`. Returns how many are done then.
    #[inline(always)]
    fn strips<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        point: usize,
        mut done: usize,
        fetcher: &mut Fetcher,
    ) -> usize {
        let PointProducts { tiles, depth, vectors, .. } = self.sizes;
        let point_pitch = self.sizes.input_pitch();
        let inputs = self.inputs.as_ptr().wrapping_add(point * point_pitch);
        let sums = self.sums.as_mut_ptr().wrapping_add(point * self.sizes.sum_pitch());
        let groups = tile_rows(tiles);
        // Each register tile fetches its share of the next strip.
        let step = VECTORS * size_of::<Lanes>().div_ceil(groups.len().max(1));
        while done + VECTORS <= vectors {
            let filters = self.filters.as_ptr().wrapping_add((point * vectors + done) * depth);
            let mut ahead = filters.wrapping_add(VECTORS * depth).cast::<u8>();
            for terms in pieces(depth, PIECE) {
                for rows in groups.clone() {
                    fetcher.step(simd);
                    let inputs = inputs.wrapping_add(rows.start);
                    let factors =
                        TilesAndFilters { inputs, point_pitch, tiles, filters, depth, ahead, step };
                    let sums = sums.wrapping_add(rows.start * vectors + done);
                    let sink = &mut Stored { sums, pitch: vectors, is_begun: terms.start > 0 };
                    simd.enter(OneTile::<ROWS, VECTORS>(rows.len(), &factors, &terms, sink));
                    ahead = ahead.wrapping_add(terms.len() * step);
                }
            }
            done += VECTORS;
        }
        done
    }
}

/// A function of its own, so that it has the registers to itself. Only `multiply_points` makes one.
struct OneTile<'a, const ROWS: usize, const VECTORS: usize>(
    usize,
    &'a TilesAndFilters,
    &'a Range<usize>,
    &'a mut Stored,
);

impl<const ROWS: usize, const VECTORS: usize> Kernel for OneTile<'_, ROWS, VECTORS> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(rows, &factors, terms, sink) = self;
        // SAFETY: `multiply_points` checked all three slices against the sizes.
        unsafe { multiply_rows::<S, ROWS, VECTORS>(simd, rows, factors, terms, sink) };
    }
}

#[derive(Clone, Copy)]
struct TilesAndFilters {
    inputs: *const Lanes,
    point_pitch: usize,
    tiles: usize,
    filters: *const Lanes,
    depth: usize,
    ahead: *const u8,
    step: usize,
}

impl Factors for TilesAndFilters {
    /// The terms start at a multiple of 16.
    #[inline(always)]
    unsafe fn add_terms<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        terms: &Range<usize>,
        tile: &mut Tile<S, ROWS, VECTORS>,
    ) {
        let mut ahead = self.ahead;
        for first in terms.clone().step_by(LANES) {
            let inputs = self.inputs.wrapping_add(first / LANES * self.tiles);
            // The same rows of the next point.
            for row in 0..ROWS {
                simd.prefetch_to_l2(inputs.wrapping_add(self.point_pitch + row).cast());
            }
            let (inputs, filters) = (inputs.cast::<f32>(), self.filters.wrapping_add(first));
            unrolled!(lane in 0..LANES.min(terms.end - first), {
                for _ in 0..VECTORS.div_ceil(2) {
                    simd.prefetch_to_l2(ahead);
                    ahead = ahead.wrapping_add(self.step / VECTORS.div_ceil(2));
                }
                let scalars = (inputs.wrapping_add(lane), LANES);
                // SAFETY: the caller vouches for the term.
                unsafe { add_products(simd, scalars, (filters.add(lane), self.depth), tile) };
            });
        }
    }
}
