//! A fast Fourier transform of real tiles, which needs no reordering and no special frequency.
//!
//! A line of `n` values is a polynomial modulo `xⁿ - i`. A butterfly splits a modulus `x²ᵐ - w²`
//! into `xᵐ - w` and `xᵐ + w`, until single values are left. A real row of `2n` pixels becomes such
//! a line by taking its right half as the imaginary parts. The product of two polynomials wraps
//! round, but only into outputs whose windows do not lie within the tile.
//!
//! Each complex product is three real ones: `(a + bi)(c + di)` has the real part
//! `(a + b)c - b(c + d)` and the imaginary part `(a + b)c + a(d - c)`.

use std::f64::consts::{FRAC_PI_2, PI};

use super::transform::{TileGrid, pixel_index};
use super::{LANES, Lanes};
use crate::Isa;
use crate::simd::{Kernel, Registers, Simd};

/// Lines are transformed a few at a time, in about this many cells, which fit the first cache.
const CELLS_AT_ONCE: usize = 128;

/// The real and the imaginary parts of 16 numbers.
type Cell = [Lanes; 2];
type Complex<S> = [<S as Registers>::Register; 2];

#[derive(Clone, Debug)]
pub(super) struct Fourier {
    height: usize,
    /// In cells: half of the tile's width.
    width: usize,
    taps: [usize; 2],
    /// The `w` of each butterfly. The first has index 1, and the two after `k` are `2k`, `2k + 1`.
    twiddles: Vec<[f32; 2]>,
}

impl Fourier {
    pub(super) fn new(tile: [usize; 2], taps: [usize; 2]) -> Option<Self> {
        let fits =
            |axis: usize| tile[axis].is_power_of_two() && (1..=tile[axis]).contains(&taps[axis]);
        if !(fits(0) && fits(1) && tile[1] >= 2) {
            return None;
        }
        let (height, width) = (tile[0], tile[1] / 2);
        let mut angles = vec![FRAC_PI_2];
        for node in 1..height.max(width) {
            let modulus = angles[node / 2] + if node > 1 && node % 2 == 1 { PI } else { 0.0 };
            angles.push(modulus / 2.0);
        }
        let twiddles =
            angles.iter().map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect();
        Some(Self { height, width, taps, twiddles })
    }

    pub(super) fn filter(
        &self,
        isa: Isa,
        taps: &[Lanes],
        work: &mut [Lanes],
        points: &mut [Lanes],
    ) {
        // A convolution layer correlates, so the filter is turned round. It also takes on the
        // factor that the inverse leaves out.
        let scale = 1.0 / (self.height * self.width) as f32;
        let scaled = taps.iter().map(|tap| tap.map(|weight| weight * scale));
        let pixels = Vec::from_iter(scaled.chain([[0.0; LANES]]));
        let backwards = |taps: usize, pitch: usize, len: usize| {
            let offset = |at| taps.checked_sub(at + 1).map_or(TileGrid::OUTSIDE, |tap| tap * pitch);
            Vec::from_iter((0..len).map(offset))
        };
        let rows = backwards(self.taps[0], self.taps[1], self.height);
        let columns = backwards(self.taps[1], 1, 2 * self.width);
        let grid = TileGrid { rows: &rows, columns: &columns };
        self.forward(isa, (&pixels, grid), work, (points, 1));
        for three in points.as_chunks_mut().0 {
            let [sum, c, d] = *three;
            *three = [c, std::array::from_fn(|lane| d[lane] - c[lane]), sum];
        }
    }

    pub(super) fn forward(
        &self,
        isa: Isa,
        (pixels, grid): (&[Lanes], TileGrid),
        work: &mut [Lanes],
        (points, pitch): (&mut [Lanes], usize),
    ) {
        isa.run(Forward { fourier: self, pixels, grid, work, points, pitch });
    }

    pub(super) fn inverse(
        &self,
        isa: Isa,
        (points, pitch): (&[Lanes], usize),
        work: &mut [Lanes],
        (pixels, grid): (&mut [Lanes], TileGrid),
    ) {
        isa.run(Inverse { fourier: self, points, pitch, work, pixels, grid });
    }

    /// The vectors from one row of the work to the next. It is odd, to spread a column over the
    /// cache's sets.
    fn row_pitch(&self) -> usize {
        2 * self.width + 1
    }

    /// The rows from `first` on, in batches.
    #[inline(always)]
    fn rows(&self, first: usize) -> impl Iterator<Item = Lines> {
        Lines::batches(first..self.height, self.row_pitch(), self.width, 2)
    }

    #[inline(always)]
    fn columns(&self) -> impl Iterator<Item = Lines> {
        Lines::batches(0..self.width, 2, self.height, self.row_pitch())
    }
}

/// Some rows or some columns of the work.
struct Lines {
    indexes: std::ops::Range<usize>,
    /// The vectors from one line to the next.
    pitch: usize,
    /// The cells in each.
    len: usize,
    /// The vectors from one cell to the next.
    step: usize,
}

impl Lines {
    #[inline(always)]
    fn batches(
        all: std::ops::Range<usize>,
        pitch: usize,
        len: usize,
        step: usize,
    ) -> impl Iterator<Item = Self> {
        let (size, end) = (CELLS_AT_ONCE.div_ceil(len), all.end);
        all.step_by(size).map(move |first| Self {
            indexes: first..end.min(first + size),
            pitch,
            len,
            step,
        })
    }

    #[inline(always)]
    fn cell<'w>(&self, work: &'w mut [Lanes], line: usize, at: usize) -> &'w mut Cell {
        let start = line * self.pitch + at * self.step;
        (&mut work[start..start + 2]).try_into().expect("the length is right")
    }

    /// Takes two levels of butterflies at a time, after a single one if their number is odd.
    #[inline(always)]
    fn transform<S: Simd, const FORWARD: bool>(
        &self,
        simd: S,
        twiddles: &[[f32; 2]],
        work: &mut [Lanes],
    ) {
        let levels = self.len.ilog2();
        let (single, doubles) = (levels % 2, levels / 2);
        if FORWARD && single == 1 {
            self.pass::<S, 2, FORWARD>(simd, twiddles, work, 1);
        }
        for double in 0..doubles {
            let double = if FORWARD { double } else { doubles - 1 - double };
            self.pass::<S, 4, FORWARD>(simd, twiddles, work, 1 << (single + 2 * double));
        }
        if !FORWARD && single == 1 {
            self.pass::<S, 2, FORWARD>(simd, twiddles, work, 1);
        }
    }

    /// Splits each of a line's `moduli` into `RADIX`, or joins them again.
    #[inline(always)]
    fn pass<S: Simd, const RADIX: usize, const FORWARD: bool>(
        &self,
        simd: S,
        twiddles: &[[f32; 2]],
        work: &mut [Lanes],
        moduli: usize,
    ) {
        let apart = self.len / moduli / RADIX;
        for modulus in 0..moduli {
            let node = moduli + modulus;
            // The second child's twiddle is the first's times `i`.
            let [w, child] = [twiddles[node], twiddles[if RADIX == 4 { 2 * node } else { node }]];
            let w = [simd.splat(w[0]), simd.splat(w[1])];
            let child = [simd.splat(child[0]), simd.splat(child[1])];
            let sibling = [simd.sub(simd.splat(0.0), child[1]), child[0]];
            for line in self.indexes.clone() {
                for first in modulus * apart * RADIX..(modulus * RADIX + 1) * apart {
                    for part in 0..S::PARTS {
                        let mut z = [w; RADIX];
                        for (at, z) in z.iter_mut().enumerate() {
                            let [re, im] = self.cell(work, line, first + at * apart);
                            *z = [simd.read(re, part), simd.read(im, part)];
                        }
                        match (&mut z[..], FORWARD) {
                            ([a, b], true) => split(simd, a, b, w),
                            ([a, b], false) => join(simd, a, b, w),
                            ([a, b, c, d], true) => {
                                split(simd, a, c, w);
                                split(simd, b, d, w);
                                split(simd, a, b, child);
                                split(simd, c, d, sibling);
                            }
                            ([a, b, c, d], false) => {
                                join(simd, a, b, child);
                                join(simd, c, d, sibling);
                                join(simd, a, c, w);
                                join(simd, b, d, w);
                            }
                            _ => unreachable!("the radix is 2 or 4"),
                        }
                        for (at, z) in z.iter().enumerate() {
                            let [re, im] = self.cell(work, line, first + at * apart);
                            simd.write(re, part, z[0]);
                            simd.write(im, part, z[1]);
                        }
                    }
                }
            }
        }
    }
}

/// `(a, b)` becomes `(a + wb, a - wb)`.
#[inline(always)]
fn split<S: Simd>(simd: S, a: &mut Complex<S>, b: &mut Complex<S>, w: Complex<S>) {
    let re = simd.sub(simd.mul(w[0], b[0]), simd.mul(w[1], b[1]));
    let im = simd.mul_add(w[0], b[1], simd.mul(w[1], b[0]));
    *b = [simd.sub(a[0], re), simd.sub(a[1], im)];
    *a = [simd.add(a[0], re), simd.add(a[1], im)];
}

/// Undoes [`split`], but for a factor of 2.
#[inline(always)]
fn join<S: Simd>(simd: S, a: &mut Complex<S>, b: &mut Complex<S>, w: Complex<S>) {
    let (re, im) = (simd.sub(a[0], b[0]), simd.sub(a[1], b[1]));
    *a = [simd.add(a[0], b[0]), simd.add(a[1], b[1])];
    *b = [
        simd.mul_add(w[0], re, simd.mul(w[1], im)),
        simd.sub(simd.mul(w[0], im), simd.mul(w[1], re)),
    ];
}

struct Forward<'a> {
    fourier: &'a Fourier,
    pixels: &'a [Lanes],
    grid: TileGrid<'a>,
    work: &'a mut [Lanes],
    points: &'a mut [Lanes],
    pitch: usize,
}

impl Kernel for Forward<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { fourier, pixels, grid, work, points, pitch } = self;
        let (left, right) = grid.columns.split_at(fourier.width);
        for rows in fourier.rows(0) {
            for y in rows.indexes.clone() {
                for (x, (&left, &right)) in left.iter().zip(right).enumerate() {
                    let [re, im] = rows.cell(work, y, x);
                    *re = pixels[pixel_index(grid.rows[y], left, pixels.len())];
                    *im = pixels[pixel_index(grid.rows[y], right, pixels.len())];
                }
            }
            rows.transform::<S, true>(simd, &fourier.twiddles, work);
        }
        for columns in fourier.columns() {
            columns.transform::<S, true>(simd, &fourier.twiddles, work);
            for x in columns.indexes.clone() {
                for y in 0..fourier.height {
                    let [a, b] = *columns.cell(work, x, y);
                    let first = 3 * (x * fourier.height + y);
                    let sum = simd.add(simd.load(&a), simd.load(&b));
                    points[first * pitch] = simd.to_array(sum);
                    points[(first + 1) * pitch] = a;
                    points[(first + 2) * pitch] = b;
                }
            }
        }
    }
}

struct Inverse<'a> {
    fourier: &'a Fourier,
    points: &'a [Lanes],
    pitch: usize,
    work: &'a mut [Lanes],
    pixels: &'a mut [Lanes],
    grid: TileGrid<'a>,
}

impl Kernel for Inverse<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { fourier, points, pitch, work, pixels, grid } = self;
        for columns in fourier.columns() {
            for x in columns.indexes.clone() {
                for y in 0..fourier.height {
                    let first = 3 * (x * fourier.height + y);
                    let [re, im] = columns.cell(work, x, y);
                    for part in 0..S::PARTS {
                        let shared = simd.read(&points[first * pitch], part);
                        let of_a = simd.read(&points[(first + 1) * pitch], part);
                        let of_b = simd.read(&points[(first + 2) * pitch], part);
                        simd.write(re, part, simd.sub(shared, of_b));
                        simd.write(im, part, simd.add(shared, of_a));
                    }
                }
            }
            columns.transform::<S, false>(simd, &fourier.twiddles, work);
        }
        // The outputs start where the wrapped products end.
        let [top, left] = fourier.taps.map(|taps| taps - 1);
        for rows in fourier.rows(top) {
            rows.transform::<S, false>(simd, &fourier.twiddles, work);
            for y in rows.indexes.clone() {
                for (x, &column) in (left..).zip(grid.columns) {
                    let half = usize::from(x >= fourier.width);
                    pixels[pixel_index(grid.rows[y - top], column, pixels.len())] =
                        rows.cell(work, y, x - half * fourier.width)[half];
                }
            }
        }
    }
}
