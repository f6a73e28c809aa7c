//! The matrix product whose lanes span neighbouring pixels.
#![expect(unsafe_code)]

use std::ops::Range;

use super::tile::{
    ANY, Factors, Sink, Stored, Tile, add_products, multiply_rows, pieces, tile_rows, unrolled,
};
use super::upcoming::Fetcher;
use super::{LANES, Lanes, PIECE, Run, Upcoming};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// Where the terms of a sum lie, counted from the first pixel that it is taken for.
#[derive(Clone, Debug)]
pub struct Offsets {
    pub(super) each: Vec<usize>,
    pub(super) largest: usize,
}

impl FromIterator<usize> for Offsets {
    fn from_iter<I: IntoIterator<Item = usize>>(offsets: I) -> Self {
        let each = Vec::from_iter(offsets);
        Self { largest: each.iter().copied().max().unwrap_or(0), each }
    }
}

/// Applies some filters to the pixels of gathered planes.
///
/// `weights` has, for each of the filters' [`tile_rows`] and each offset, one weight of each row.
/// `sums` gets a row for each filter, whose pixel `p` is the sum of `weight × planes[offset + p]`.
///
/// If there are `runs`, the results go straight there and `sums` is only scratch. There is then one
/// for each filter, all as long as a row of `sums` or less than a vector shorter, but at least a
/// vector long. They come with their floor.
pub fn weigh_planes(
    isa: Isa,
    (weights, offsets): (&[f32], &Offsets),
    planes: &[f32],
    sums: &mut [Lanes],
    (runs, floor): (&mut [Run], f32),
    upcoming: &Upcoming,
) {
    let filters = weights.len() / offsets.each.len();
    let vectors = sums.len() / filters;
    let pixels = runs.first().map_or(vectors * LANES, |run| run.output.len());
    assert!(pixels >= LANES && pixels.div_ceil(LANES) == vectors);
    assert!(runs.iter().all(|run| run.has_len(pixels)));
    assert!(offsets.largest <= planes.len() && pixels <= planes.len() - offsets.largest);
    let offsets = &offsets.each;
    isa.run(WeighPlanes { weights, offsets, planes, sums, runs, floor, filters, pixels, upcoming });
}

struct WeighPlanes<'a, 'r> {
    weights: &'a [f32],
    offsets: &'a [usize],
    planes: &'a [f32],
    sums: &'a mut [Lanes],
    runs: &'a mut [Run<'r>],
    floor: f32,
    filters: usize,
    pixels: usize,
    upcoming: &'a Upcoming,
}

impl Kernel for WeighPlanes<'_, '_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        // Fewer filters get wider strips, to keep enough sums under way.
        match (self.filters, S::PARTS) {
            (1, 1) => self.in_strips_of::<S, 1, 8>(simd),
            (_, 1) => self.in_strips_of::<S, ANY, 4>(simd),
            (1, _) => self.in_strips_of::<S, 1, 4>(simd),
            (2, _) => self.in_strips_of::<S, 2, 2>(simd),
            (3, _) => self.in_strips_of::<S, 3, 2>(simd),
            _ => self.in_strips_of::<S, ANY, 1>(simd),
        }
    }
}

impl WeighPlanes<'_, '_> {
    /// A piece of a strip stays in the first cache, while all of the filters' tiles use it.
    #[inline(always)]
    fn in_strips_of<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S) {
        let depth = self.offsets.len();
        let pieces = pieces(depth, depth.div_ceil(depth.div_ceil(PIECE / 2)));
        let strips = self.pixels.div_ceil(VECTORS * LANES);
        let steps = pieces.len() * strips * tile_rows(self.filters).len();
        let fetcher = &mut self.upcoming.spread_over(steps);
        for terms in pieces {
            let mut done = self.strips::<S, ROWS, VECTORS>(simd, &terms, 0, fetcher);
            if VECTORS > 2 {
                done = self.strips::<S, ROWS, 2>(simd, &terms, done, fetcher);
            }
            if VECTORS > 1 {
                self.strips::<S, ROWS, 1>(simd, &terms, done, fetcher);
            }
        }
    }

    /// As many as fit after the vectors that are `done`. Returns how many are done then.
    #[inline(always)]
    fn strips<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        terms: &Range<usize>,
        mut done: usize,
        fetcher: &mut Fetcher,
    ) -> usize {
        let (depth, pitch) = (self.offsets.len(), self.pixels.div_ceil(LANES));
        let tiles = tile_rows(if ROWS == ANY { self.filters } else { ROWS });
        let ends_in_runs = terms.end == depth && !self.runs.is_empty();
        let share = terms.len().div_ceil(pitch);
        while done + VECTORS <= pitch && VECTORS * LANES <= self.pixels {
            // The last strip overlaps the one before.
            let at = (done * LANES).min(self.pixels - VECTORS * LANES);
            for rows in tiles.clone() {
                fetcher.step(simd);
                let ahead = done * share..terms.len().min((done + VECTORS) * share);
                self.fetch_next_weights(simd, &rows, terms.end, ahead);
                let factors = WeightsAndPlanes {
                    weights: self.weights.as_ptr().wrapping_add(rows.start * depth),
                    offsets: self.offsets.as_ptr(),
                    planes: self.planes.as_ptr().wrapping_add(at),
                };
                let runs = if ends_in_runs { &mut self.runs[rows.clone()] } else { &mut [] };
                for run in &*runs {
                    for vector in 0..VECTORS {
                        run.prefetch(simd, at + (VECTORS + vector + 1) * LANES - 1);
                    }
                }
                let sums = self.sums.as_mut_ptr().wrapping_add(rows.start * pitch + done);
                let stored = Stored { sums, pitch, is_begun: terms.start > 0 };
                let sink = &mut StoredOrFinished { stored, runs, at, floor: self.floor };
                // SAFETY: `weigh_planes` checked the planes, the sums and the runs.
                unsafe {
                    multiply_rows::<S, ROWS, VECTORS>(simd, rows.len(), factors, terms, sink);
                };
            }
            done += VECTORS;
        }
        done
    }

    /// A network's weights come from memory. So each strip fetches some `terms` of the piece that
    /// begins at `next`, or of the first piece of the filters that follow these.
    #[inline(always)]
    fn fetch_next_weights<S: Simd>(
        &self,
        simd: S,
        rows: &Range<usize>,
        next: usize,
        terms: Range<usize>,
    ) {
        let depth = self.offsets.len();
        let piece =
            rows.start * depth + if next < depth { next * rows.len() } else { self.weights.len() };
        let mut at = terms.start * rows.len();
        while at < terms.end * rows.len() {
            simd.prefetch_to_l2(self.weights.as_ptr().wrapping_add(piece + at).cast());
            at += LANES;
        }
    }
}

/// Writes to the runs if there are any.
struct StoredOrFinished<'a, 'r> {
    stored: Stored,
    runs: &'a mut [Run<'r>],
    at: usize,
    floor: f32,
}

impl Sink for StoredOrFinished<'_, '_> {
    #[inline(always)]
    unsafe fn put<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        mut tile: Tile<S, ROWS, VECTORS>,
    ) {
        // SAFETY: the caller vouches for the room.
        unsafe {
            let Some(runs) = self.runs.first_chunk_mut::<ROWS>() else {
                return self.stored.put(simd, tile);
            };
            self.stored.add_to(simd, &mut tile);
            for (run, &sums) in runs.iter_mut().zip(&tile) {
                run.write(simd, self.at, sums, self.floor);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct WeightsAndPlanes {
    weights: *const f32,
    offsets: *const usize,
    planes: *const f32,
}

impl Factors for WeightsAndPlanes {
    #[inline(always)]
    unsafe fn add_terms<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        terms: &Range<usize>,
        tile: &mut Tile<S, ROWS, VECTORS>,
    ) {
        unrolled!(term in terms.clone(), {
            // SAFETY: the caller vouches for the term.
            unsafe {
                let pixels = self.planes.add(*self.offsets.add(term)).cast();
                add_products(simd, (self.weights.add(term * ROWS), 1), (pixels, 1), tile);
            }
        });
    }
}
