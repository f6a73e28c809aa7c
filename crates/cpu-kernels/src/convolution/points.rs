//! The matrix products whose lanes span filters: one for each point of a transform.
#![expect(unsafe_code)]

use super::tile::{Factors, Stored, multiply_rows, pieces, tile_rows};
use super::upcoming::Fetcher;
use super::{Lanes, PIECE, Upcoming};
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
    /// The floats from one tile's inputs to the next tile's.
    pub tile_pitch: usize,
    /// The floats from one point's inputs to the next point's.
    pub input_pitch: usize,
    /// The vectors from one point's sums to the next point's.
    pub sum_pitch: usize,
}

/// Multiplies `inputs[point][tile][term]` by `filters[point][vector][term]`, which gives
/// `sums[point][tile][vector]`. Meanwhile it fetches the filters that follow.
pub fn multiply_points(
    isa: Isa,
    sizes: PointProducts,
    inputs: &[f32],
    filters: &[Lanes],
    sums: &mut [Lanes],
    upcoming: &Upcoming,
) {
    isa.run(MultiplyPoints { sizes, inputs, filters, sums, upcoming });
}

struct MultiplyPoints<'a> {
    sizes: PointProducts,
    inputs: &'a [f32],
    filters: &'a [Lanes],
    sums: &'a mut [Lanes],
    upcoming: &'a Upcoming,
}

impl Kernel for MultiplyPoints<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let PointProducts { points, tiles, depth, vectors, tile_pitch, .. } = self.sizes;
        let fits = |rows: usize, pitch: usize, len: usize| {
            rows.checked_mul(pitch).is_some_and(|needed| needed <= len)
        };
        assert!(depth <= tile_pitch && fits(tiles, tile_pitch, self.sizes.input_pitch));
        assert!(fits(points, self.sizes.input_pitch, self.inputs.len()));
        assert!(fits(tiles, vectors, self.sizes.sum_pitch));
        assert!(fits(points, self.sizes.sum_pitch, self.sums.len()));
        assert!(fits(points.saturating_mul(vectors), depth, self.filters.len()));
        let strips = if S::PARTS == 1 { vectors.div_ceil(4) } else { vectors };
        let steps = points * strips * tile_rows(tiles).len() * pieces(depth, PIECE).len();
        let fetcher = &mut self.upcoming.spread_over(steps);
        for point in 0..points {
            let mut done = 0;
            if S::PARTS == 1 {
                self.strips::<S, 4>(simd, point, &mut done, fetcher);
                self.strips::<S, 2>(simd, point, &mut done, fetcher);
            }
            self.strips::<S, 1>(simd, point, &mut done, fetcher);
        }
    }
}

impl MultiplyPoints<'_> {
    /// As many as fit after the vectors that are `done`.
    #[inline(always)]
    fn strips<S: Simd, const VECTORS: usize>(
        &mut self,
        simd: S,
        point: usize,
        done: &mut usize,
        fetcher: &mut Fetcher,
    ) {
        let PointProducts { tiles, depth, vectors, tile_pitch, input_pitch, sum_pitch, .. } =
            self.sizes;
        // Each register tile fetches its share of the next strip.
        let groups = tile_rows(tiles);
        let step = (VECTORS * size_of::<Lanes>()).div_ceil(groups.len().max(1));
        while *done + VECTORS <= vectors {
            let filters = self.filters.as_ptr().wrapping_add((point * vectors + *done) * depth);
            let mut ahead = filters.wrapping_add(VECTORS * depth).cast::<u8>();
            for terms in pieces(depth, PIECE) {
                for rows in groups.clone() {
                    fetcher.step(simd);
                    let inputs = point * input_pitch + rows.start * tile_pitch;
                    let factors = TilesAndFilters {
                        inputs: self.inputs.as_ptr().wrapping_add(inputs),
                        tile_pitch,
                        filters,
                        depth,
                        ahead: ahead.wrapping_sub(terms.start * step),
                        step,
                    };
                    ahead = ahead.wrapping_add(terms.len() * step);
                    let sums = point * sum_pitch + rows.start * vectors + *done;
                    let sums = self.sums.as_mut_ptr().wrapping_add(sums);
                    let sink = &mut Stored { sums, pitch: vectors, is_begun: terms.start > 0 };
                    // SAFETY: `run` checked all three slices against the sizes.
                    unsafe { multiply_rows::<S, VECTORS>(simd, rows.len(), factors, &terms, sink) };
                }
            }
            *done += VECTORS;
        }
    }
}

#[derive(Clone, Copy)]
struct TilesAndFilters {
    inputs: *const f32,
    tile_pitch: usize,
    filters: *const Lanes,
    depth: usize,
    ahead: *const u8,
    step: usize,
}

impl Factors for TilesAndFilters {
    const IS_UNROLLED: bool = false;

    #[inline(always)]
    unsafe fn scalar<const ROWS: usize>(self, term: usize, row: usize) -> f32 {
        // SAFETY: the caller's duty.
        unsafe { *self.inputs.add(row * self.tile_pitch + term) }
    }

    #[inline(always)]
    unsafe fn vector(self, term: usize, vector: usize) -> *const Lanes {
        // SAFETY: the caller's duty.
        unsafe { self.filters.add(vector * self.depth + term) }
    }

    #[inline(always)]
    fn prefetch<S: Simd>(self, simd: S, term: usize) {
        simd.prefetch_to_l2(self.ahead.wrapping_add(term * self.step));
    }
}
