//! The matrix product for images with their channels last. It reads each pixel's window where that
//! lies, and its lanes span filters.
#![expect(unsafe_code)]

use std::ops::Range;

use super::tile::{
    ANY, Factors, Sink, Stored, TILE_ROWS, Tile, add_products_from, even_parts, multiply_rows,
    pieces, strip_vectors, tile_rows, unrolled,
};
use super::{LANES, Lanes, Offsets, PixelRun};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// A piece of a panel's weights stays in the second cache, beside the next.
const LONGEST_PIECE: usize = 512;
/// The vectors by which the weights are fetched from there ahead of their use.
const WEIGHTS_AHEAD: usize = 24;

/// The terms of some pixels' sums. Each pixel has equal runs of them, at the same offsets from its corner.
#[derive(Clone, Copy, Debug)]
pub struct Windows<'a> {
    /// All that they read.
    pub values: &'a [f32],
    /// One for each pixel.
    pub corners: &'a [usize],
    /// Where the runs begin.
    pub runs: &'a Offsets,
    /// The terms in each.
    pub run_len: usize,
}

/// How many terms of a sum of this `depth` are taken at once. If that is not all, [`weigh_windows`]
/// needs room for its sums.
pub fn piece_len(depth: usize) -> usize {
    depth.div_ceil(depth.div_ceil(LONGEST_PIECE).max(1)).next_multiple_of(LANES)
}

/// Lays out a panel of `filters` in the order in which [`weigh_windows`] reads them. Its terms are their
/// weights in this `order`. `packed` has a vector of zeros for each term of every 16 filters.
pub fn pack_filters(isa: Isa, filters: &[f32], order: &[usize], mut packed: &mut [Lanes]) {
    let (depth, count) = (order.len(), filters.len() / order.len());
    for terms in pieces(depth, piece_len(depth)) {
        for strip in even_parts(count.div_ceil(LANES), strip_vectors(isa)) {
            let own = packed.split_off_mut(..terms.len() * strip.len()).expect("there is room");
            let filters = filters[strip.start * LANES * depth..].chunks(depth);
            for (lane, filter) in filters.take(strip.len() * LANES).enumerate() {
                let places = own.as_flattened_mut()[lane..].iter_mut().step_by(strip.len() * LANES);
                places.zip(&order[terms.clone()]).for_each(|(place, &at)| *place = filter[at]);
            }
        }
    }
}

/// Applies a [packed](pack_filters) panel to the `windows`, and writes the `output`. Meanwhile it fetches the
/// weights that follow. Where there are several [pieces](piece_len), `sums` has a vector for each 16
/// channels of each pixel.
pub fn weigh_windows(
    isa: Isa,
    windows: Windows,
    weights: &[Lanes],
    sums: &mut [Lanes],
    output: PixelRun,
) {
    let Windows { values, corners, runs, run_len } = windows;
    let (depth, vectors) = (runs.each.len() * run_len, output.channels().div_ceil(LANES));
    let last = corners.iter().max().map_or(0, |corner| corner.saturating_add(runs.largest));
    assert!(depth > 0 && last.saturating_add(run_len) <= values.len());
    assert!(corners.len() == output.pixels && depth * vectors <= weights.len());
    assert!(piece_len(depth) >= depth || corners.len() * vectors <= sums.len());
    isa.run(WeighWindows { windows, weights, sums, output });
}

struct WeighWindows<'a> {
    windows: Windows<'a>,
    weights: &'a [Lanes],
    sums: &'a mut [Lanes],
    output: PixelRun<'a>,
}

impl Kernel for WeighWindows<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { windows, mut weights, sums, mut output } = self;
        let depth = windows.runs.each.len() * windows.run_len;
        let (vectors, tiles) = (output.channels().div_ceil(LANES), tile_rows(output.pixels));
        let strips = even_parts(vectors, if S::PARTS == 1 { 4 } else { 1 });
        // Each tile fetches its share of the next piece, and of the input that lies two tiles on.
        let share = (vectors * size_of::<Lanes>()).div_ceil((tiles.len() * strips.len()).max(1));
        let pitch =
            windows.corners.get(1).map_or(0, |second| second.wrapping_sub(windows.corners[0]));
        let is_dense = pitch == depth && piece_len(depth) >= depth;
        let input_step =
            if is_dense { (TILE_ROWS * size_of::<f32>()).div_ceil(strips.len()) } else { 0 };
        for terms in pieces(depth, piece_len(depth)) {
            let piece = weights.split_off(..terms.len() * vectors).expect("it has been checked");
            let mut next_piece = match weights.is_empty() {
                true => Ahead { next: piece.as_ptr().cast(), step: 0 },
                false => Ahead { next: weights.as_ptr().cast(), step: share },
            };
            let first = [terms.start / windows.run_len, terms.start % windows.run_len];
            for rows in tiles.clone() {
                let later =
                    windows.corners[rows.start] + if is_dense { 2 * TILE_ROWS * pitch } else { 0 };
                let mut input = Ahead {
                    next: windows.values.as_ptr().wrapping_add(later).cast(),
                    step: input_step,
                };
                for strip in strips.clone() {
                    let tile = &mut Place {
                        stored: Stored {
                            sums: sums
                                .as_mut_ptr()
                                .wrapping_add(rows.start * vectors + strip.start),
                            pitch: vectors,
                            is_begun: terms.start > 0,
                        },
                        output: (terms.end == depth).then_some(&mut output),
                        first: [rows.start, strip.start * LANES],
                    };
                    let weights = piece[strip.start * terms.len()..].as_ptr();
                    let product = Product {
                        windows: &windows,
                        rows: &rows,
                        first,
                        len: terms.len(),
                        weights,
                        ahead: [next_piece.take(terms.len()), input.take(terms.len())],
                    };
                    match strip.len() {
                        4 if S::PARTS == 1 => simd.enter(Strip::<4>(&product, tile)),
                        3 if S::PARTS == 1 => simd.enter(Strip::<3>(&product, tile)),
                        2 if S::PARTS == 1 => simd.enter(Strip::<2>(&product, tile)),
                        _ => simd.enter(Strip::<1>(&product, tile)),
                    }
                }
                if terms.end == depth {
                    output.bend(simd, rows);
                }
            }
        }
    }
}

/// One piece of one register tile.
struct Product<'a> {
    windows: &'a Windows<'a>,
    rows: &'a Range<usize>,
    /// The first term's run, and its place in that.
    first: [usize; 2],
    len: usize,
    weights: *const Lanes,
    ahead: [Ahead; 2],
}

/// Memory that is fetched at so many bytes for each term.
#[derive(Clone, Copy)]
struct Ahead {
    next: *const u8,
    step: usize,
}

impl Ahead {
    /// The part for so many `terms`.
    #[inline(always)]
    fn take(&mut self, terms: usize) -> Self {
        std::mem::replace(self, Self { next: self.next.wrapping_add(terms * self.step), ..*self })
    }
}

/// Where a tile's sums go: after the last piece to the output, at its `first` pixel and channel.
struct Place<'a, 'o> {
    stored: Stored,
    output: Option<&'a mut PixelRun<'o>>,
    first: [usize; 2],
}

/// Each width is a function of its own, so that it has the registers to itself. Only `weigh_windows`
/// makes one.
struct Strip<'a, 'p, 'o, const VECTORS: usize>(&'a Product<'a>, &'a mut Place<'p, 'o>);

impl<const VECTORS: usize> Kernel for Strip<'_, '_, '_, VECTORS> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(product, place) = self;
        if let Some(output) = &place.output {
            for pixel in product.rows.clone() {
                output.prefetch::<S, VECTORS>(simd, [pixel, place.first[1]]);
            }
        }
        let (rows, terms) = (product.rows.len(), 0..product.len);
        // SAFETY: `weigh_windows` has checked the windows, the weights, the sums and the output.
        unsafe { multiply_rows::<S, ANY, VECTORS>(simd, rows, product, &terms, place) };
    }
}

impl Factors for &Product<'_> {
    #[inline(always)]
    unsafe fn add_terms<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        terms: &Range<usize>,
        tile: &mut Tile<S, ROWS, VECTORS>,
    ) {
        let Product { windows, first: [mut run, mut skipped], mut weights, mut ahead, .. } = *self;
        let mut corners = [windows.values.as_ptr(); ROWS];
        for (corner, &offset) in corners.iter_mut().zip(&windows.corners[self.rows.start..][..ROWS])
        {
            *corner = corner.wrapping_add(offset);
        }
        let mut left = terms.len();
        while left > 0 {
            let (first, len) =
                (windows.runs.each[run] + skipped, left.min(windows.run_len - skipped));
            unrolled!(term, turn in first..first + len, {
                // Narrower registers take fewer weights in a cycle, and leave fewer instructions to spare.
                if S::PARTS == 1 {
                    simd.prefetch_to_l2(ahead[turn % 2].take(2).next);
                    for vector in 0..VECTORS {
                        simd.prefetch_to_l1(weights.wrapping_add(WEIGHTS_AHEAD + vector).cast());
                    }
                } else if turn < 2 {
                    simd.prefetch_to_l2(ahead[turn].take(4).next);
                }
                // SAFETY: the caller vouches for the term.
                unsafe { add_products_from(simd, (corners, term), (weights, 1), tile) };
                weights = weights.wrapping_add(VECTORS);
            });
            (run, skipped, left) = (run + 1, 0, left - len);
        }
    }
}

impl Sink for Place<'_, '_> {
    #[inline(always)]
    unsafe fn put<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        mut tile: Tile<S, ROWS, VECTORS>,
    ) {
        // SAFETY: the caller vouches for the room.
        unsafe {
            let Some(output) = &mut self.output else { return self.stored.put(simd, tile) };
            self.stored.add_to(simd, &mut tile);
            output.write(simd, self.first, tile);
        }
    }
}
