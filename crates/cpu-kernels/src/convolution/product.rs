//! The matrix products, over one register tile: a few rows of broadcast scalars, times a strip of
//! vectors.
#![expect(unsafe_code)]

use super::{LANES, Lanes, PIECE};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// The most rows of a register tile. Six rows of 16 lanes fill AVX2's registers and NEON's, and
/// six of 64 fill AVX-512's.
pub const TILE_ROWS: usize = 6;

/// How many vectors wide a register tile of [`TILE_ROWS`] rows is.
pub fn strip_vectors(isa: Isa) -> usize {
    if isa.register_width() == LANES { 4 } else { 1 }
}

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

/// The two factors of a register tile.
trait Factors: Copy {
    /// # Safety
    ///
    /// The tile has such a term and such a row.
    unsafe fn scalar<const ROWS: usize>(self, term: usize, row: usize) -> f32;

    /// # Safety
    ///
    /// The tile has such a term and such a vector.
    unsafe fn vector(self, term: usize, vector: usize) -> *const Lanes;

    /// Called once for each term.
    fn prefetch<S: Simd>(self, simd: S, term: usize);
}

/// Writes `ROWS` rows of `VECTORS` sums, `pitch` vectors apart.
///
/// # Safety
///
/// `factors` has `depth` terms for a tile of this size, and `sums` room for it.
#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    factors: impl Factors,
    depth: usize,
    sums: *mut Lanes,
    pitch: usize,
) {
    let mut start = 0;
    while start < depth {
        let end = depth.min(start + PIECE);
        let mut piece = [[simd.splat(0.0); VECTORS]; ROWS];
        for term in start..end {
            factors.prefetch(simd, term);
            let mut vectors = [simd.splat(0.0); VECTORS];
            for (at, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the factors.
                *vector = simd.load(unsafe { &*factors.vector(term, at) });
            }
            for (row, piece) in piece.iter_mut().enumerate() {
                // SAFETY: as above.
                let scalar = simd.splat(unsafe { factors.scalar::<ROWS>(term, row) });
                for at in 0..VECTORS {
                    piece[at] = simd.mul_add(scalar, vectors[at], piece[at]);
                }
            }
        }
        for (row, piece) in piece.iter().enumerate() {
            for (at, &piece) in piece.iter().enumerate() {
                // SAFETY: the caller vouches for the room.
                let sum = unsafe { &mut *sums.add(row * pitch + at) };
                *sum =
                    simd.to_array(if start == 0 { piece } else { simd.add(simd.load(sum), piece) });
            }
        }
        start = end;
    }
}

/// Applies 1 to [`TILE_ROWS`] filters to the pixels of gathered planes.
///
/// `weights` has, for each offset, one weight of each filter. `sums` gets a row for each filter,
/// whose pixel `p` is the sum of `weight × planes[offset + p]`.
pub fn weigh_planes(
    isa: Isa,
    weights: &[f32],
    offsets: &Offsets,
    planes: &[f32],
    sums: &mut [Lanes],
) {
    let filters = weights.len() / offsets.each.len();
    let vectors = sums.len() / filters;
    assert!(offsets.largest <= planes.len() && vectors * LANES <= planes.len() - offsets.largest);
    macro_rules! run {
        ($rows:literal, narrow: $narrow:literal, wide: $wide:literal) => {
            isa.run(WeighPlanes::<$rows, $narrow, $wide> { weights, offsets, planes, sums })
        };
    }
    // Fewer rows get wider strips, to keep enough sums under way.
    match filters {
        1 => run!(1, narrow: 4, wide: 8),
        2 => run!(2, narrow: 2, wide: 4),
        3 => run!(3, narrow: 2, wide: 4),
        4 => run!(4, narrow: 1, wide: 4),
        5 => run!(5, narrow: 1, wide: 4),
        6 => run!(6, narrow: 1, wide: 4),
        _ => panic!("a register tile has no room for {filters} filters"),
    }
}

/// Its strips are `WIDE` vectors wide where a vector is one register, and else `NARROW`.
struct WeighPlanes<'a, const ROWS: usize, const NARROW: usize, const WIDE: usize> {
    weights: &'a [f32],
    offsets: &'a Offsets,
    planes: &'a [f32],
    sums: &'a mut [Lanes],
}

impl<const ROWS: usize, const NARROW: usize, const WIDE: usize> Kernel
    for WeighPlanes<'_, ROWS, NARROW, WIDE>
{
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let mut done = 0;
        if S::PARTS == 1 {
            self.strips::<S, WIDE>(simd, &mut done);
            self.strips::<S, 2>(simd, &mut done);
        } else if NARROW > 1 {
            self.strips::<S, NARROW>(simd, &mut done);
        }
        self.strips::<S, 1>(simd, &mut done);
    }
}

impl<const ROWS: usize, const NARROW: usize, const WIDE: usize>
    WeighPlanes<'_, ROWS, NARROW, WIDE>
{
    /// As many as fit after the vectors that are `done`.
    #[inline(always)]
    fn strips<S: Simd, const VECTORS: usize>(&mut self, simd: S, done: &mut usize) {
        let (depth, pitch) = (self.offsets.each.len(), self.sums.len() / ROWS);
        while *done + VECTORS <= pitch {
            let factors = WeightsAndPlanes {
                weights: self.weights.as_ptr(),
                offsets: self.offsets.each.as_ptr(),
                planes: self.planes.as_ptr().wrapping_add(*done * LANES),
            };
            let sums = self.sums.as_mut_ptr().wrapping_add(*done);
            // SAFETY: `weigh_planes` checked that the planes reach as far as the sums do.
            unsafe { tile::<S, ROWS, VECTORS>(simd, factors, depth, sums, pitch) };
            *done += VECTORS;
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
    unsafe fn scalar<const ROWS: usize>(self, term: usize, row: usize) -> f32 {
        // SAFETY: the caller's duty.
        unsafe { *self.weights.add(term * ROWS + row) }
    }

    #[inline(always)]
    unsafe fn vector(self, term: usize, vector: usize) -> *const Lanes {
        // SAFETY: the caller's duty.
        unsafe { self.planes.add(*self.offsets.add(term)).cast::<Lanes>().add(vector) }
    }

    #[inline(always)]
    fn prefetch<S: Simd>(self, _: S, _: usize) {}
}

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
) {
    isa.run(MultiplyPoints { sizes, inputs, filters, sums });
}

struct MultiplyPoints<'a> {
    sizes: PointProducts,
    inputs: &'a [f32],
    filters: &'a [Lanes],
    sums: &'a mut [Lanes],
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
        for point in 0..points {
            let mut done = 0;
            if S::PARTS == 1 {
                self.strips::<S, 4>(simd, point, &mut done);
                self.strips::<S, 2>(simd, point, &mut done);
            }
            self.strips::<S, 1>(simd, point, &mut done);
        }
    }
}

impl MultiplyPoints<'_> {
    /// As many as fit after the vectors that are `done`.
    #[inline(always)]
    fn strips<S: Simd, const VECTORS: usize>(&mut self, simd: S, point: usize, done: &mut usize) {
        let PointProducts { tiles, depth, vectors, tile_pitch, input_pitch, sum_pitch, .. } =
            self.sizes;
        // Register tiles of nearly equal height, because a last one of a row or two would be slow.
        let groups = tiles.div_ceil(TILE_ROWS).max(1);
        let (height, taller) = (tiles / groups, tiles % groups);
        // Each of them fetches its share of the next strip.
        let step = (VECTORS * size_of::<Lanes>()).div_ceil(groups);
        while *done + VECTORS <= vectors {
            let filters = self.filters.as_ptr().wrapping_add((point * vectors + *done) * depth);
            let next = filters.wrapping_add(VECTORS * depth).cast::<u8>();
            let mut first = 0;
            for group in 0..groups {
                let inputs = point * input_pitch + first * tile_pitch;
                let factors = TilesAndFilters {
                    inputs: self.inputs.as_ptr().wrapping_add(inputs),
                    tile_pitch,
                    filters,
                    depth,
                    ahead: next.wrapping_add(group * depth * step),
                    step,
                };
                let sums = point * sum_pitch + first * vectors + *done;
                let sums = self.sums.as_mut_ptr().wrapping_add(sums);
                let rows = height + usize::from(group < taller);
                // SAFETY: `run` checked all three slices against the sizes.
                unsafe {
                    match rows {
                        0 => {}
                        1 => tile::<S, 1, VECTORS>(simd, factors, depth, sums, vectors),
                        2 => tile::<S, 2, VECTORS>(simd, factors, depth, sums, vectors),
                        3 => tile::<S, 3, VECTORS>(simd, factors, depth, sums, vectors),
                        4 => tile::<S, 4, VECTORS>(simd, factors, depth, sums, vectors),
                        5 => tile::<S, 5, VECTORS>(simd, factors, depth, sums, vectors),
                        _ => tile::<S, 6, VECTORS>(simd, factors, depth, sums, vectors),
                    }
                }
                first += rows;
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
