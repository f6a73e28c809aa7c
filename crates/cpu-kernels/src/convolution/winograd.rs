//! Winograd's minimal filtering, by Toom and Cook's construction.
//!
//! A line of `n` pixels has `n` points: 0, pairs `±p`, and infinity, in that order. Let `M` be the
//! polynomial whose roots are the finite points. At point `a`,
//!
//! - the pixels are weighed by the coefficients of `M(x) / (x - a)`, or of `M` itself at infinity;
//! - the filter is evaluated as a polynomial, and divided by `M'(a)`;
//! - the product goes into output `j` with the weight `aʲ`, or into the last one at infinity.
//!
//! The two points of a pair share their even and their odd terms, which halves the work.

use super::transform::{TileGrid, pixel_index};
use super::{LANES, Lanes};
use crate::Isa;
use crate::simd::{Kernel, Simd};

const LONGEST: usize = 8;

type Line<S> = [<S as crate::simd::Registers>::Register; LONGEST];

/// The `p` of each pair, for a line of `n` pixels: exact in binary, and nearly each other's
/// reciprocals, which keeps the rounding errors small.
const fn pairs(n: usize) -> &'static [f32] {
    match n {
        4 => &[1.0],
        6 => &[0.625, 1.5],
        8 => &[1.0, 0.5, 2.0],
        _ => &[],
    }
}

/// For each pair, the product of `y - p²` over the other pairs, from the constant term up. The
/// entry after the last pair leaves none out.
const fn products(n: usize) -> [[f32; LONGEST / 2]; LONGEST / 2] {
    let mut products = [[1.0, 0.0, 0.0, 0.0]; LONGEST / 2];
    let mut index = 0;
    while index < products.len() * pairs(n).len() {
        let (left_out, pair) = (index / pairs(n).len(), index % pairs(n).len());
        if pair != left_out {
            let ([a, b, c, d], root) = (products[left_out], pairs(n)[pair] * pairs(n)[pair]);
            products[left_out] = [-root * a, a - root * b, b - root * c, c - root * d];
        }
        index += 1;
    }
    products
}

/// Weighs every other pixel from `first` on by a polynomial whose highest coefficient is 1.
#[inline(always)]
fn weigh<S: Simd>(simd: S, line: &Line<S>, first: usize, lower: &[f32]) -> S::Register {
    let mut sum = line[first + 2 * lower.len()];
    for (power, &coefficient) in lower.iter().enumerate() {
        sum = simd.mul_add(simd.splat(coefficient), line[first + 2 * power], sum);
    }
    sum
}

#[inline(always)]
fn to_points<S: Simd, const N: usize>(simd: S, pixels: Line<S>) -> Line<S> {
    let (pairs, products) = const { (pairs(N), products(N)) };
    let mut points = pixels;
    if N > 1 {
        let all = &products[pairs.len()][..pairs.len()];
        (points[0], points[N - 1]) = (weigh(simd, &pixels, 0, all), weigh(simd, &pixels, 1, all));
    }
    for (pair, &p) in pairs.iter().enumerate() {
        let others = &products[pair][..pairs.len() - 1];
        let (odd, even) = (weigh(simd, &pixels, 1, others), weigh(simd, &pixels, 2, others));
        points[2 * pair + 1] = simd.mul_add(simd.splat(p), odd, even);
        points[2 * pair + 2] = simd.mul_add(simd.splat(-p), odd, even);
    }
    points
}

/// Calls `store` for each of the first `count` outputs.
#[inline(always)]
fn to_outputs<S: Simd, const N: usize>(
    simd: S,
    points: Line<S>,
    count: usize,
    mut store: impl FnMut(usize, S::Register),
) {
    if N == 1 {
        return store(0, points[0]);
    }
    let pairs = const { pairs(N) };
    let mut halves = [[points[0]; 2]; LONGEST / 2];
    for pair in 0..pairs.len() {
        let (positive, negative) = (points[2 * pair + 1], points[2 * pair + 2]);
        halves[pair] = [simd.add(positive, negative), simd.sub(positive, negative)];
    }
    let mut powers = [1.0; LONGEST / 2];
    for output in 0..N - 1 {
        let mut sum = simd.mul(simd.splat(powers[0]), halves[0][output % 2]);
        for pair in 1..pairs.len() {
            sum = simd.mul_add(simd.splat(powers[pair]), halves[pair][output % 2], sum);
        }
        if output == 0 {
            sum = simd.add(sum, points[0]);
        }
        if output + 1 == count {
            return store(output, simd.add(sum, points[N - 1]));
        }
        store(output, sum);
        for pair in 0..pairs.len() {
            powers[pair] *= pairs[pair];
        }
    }
}

/// Calls a method that is generic over the length of a line.
macro_rules! for_length {
    ($length:expr, $kernel:ident.$method:ident($simd:ident)) => {
        match $length {
            1 => $kernel.$method::<S, 1>($simd),
            4 => $kernel.$method::<S, 4>($simd),
            6 => $kernel.$method::<S, 6>($simd),
            _ => $kernel.$method::<S, 8>($simd),
        }
    };
}

#[derive(Clone, Debug)]
pub(super) struct Winograd {
    /// For each axis and each of its points, the weight of each tap.
    tap_weights: [Vec<Vec<f64>>; 2],
}

impl Winograd {
    pub(super) fn new(tile: [usize; 2], taps: [usize; 2]) -> Option<Self> {
        Some(Self { tap_weights: [tap_weights(tile[0], taps[0])?, tap_weights(tile[1], taps[1])?] })
    }

    /// In double precision, because it is done only once.
    pub(super) fn filter(&self, taps: &[Lanes], points: &mut [Lanes]) {
        let [down, across] = &self.tap_weights;
        let width = across[0].len();
        for (down, points) in down.iter().zip(points.chunks_exact_mut(across.len())) {
            let mut row = [[0.0; LANES]; LONGEST];
            for (weight, taps) in down.iter().zip(taps.chunks_exact(width)) {
                for (sum, &tap) in row.as_flattened_mut().iter_mut().zip(taps.as_flattened()) {
                    *sum += weight * f64::from(tap);
                }
            }
            for (across, point) in across.iter().zip(points) {
                let mut sums = [0.0; LANES];
                for (weight, column) in across.iter().zip(&row) {
                    sums = std::array::from_fn(|lane| sums[lane] + weight * column[lane]);
                }
                *point = sums.map(|sum| sum as f32);
            }
        }
    }

    pub(super) fn forward(
        &self,
        isa: Isa,
        (pixels, grid): (&[Lanes], TileGrid),
        work: &mut [Lanes],
        (points, pitch): (&mut [Lanes], usize),
    ) {
        isa.run(Forward { pixels, grid, work, points, pitch });
    }

    pub(super) fn inverse(
        &self,
        isa: Isa,
        (points, pitch): (&[Lanes], usize),
        work: &mut [Lanes],
        (pixels, grid): (&mut [Lanes], TileGrid),
    ) {
        let tile = self.tap_weights.each_ref().map(Vec::len);
        isa.run(Inverse { tile, points, pitch, work, pixels, grid });
    }
}

fn tap_weights(n: usize, taps: usize) -> Option<Vec<Vec<f64>>> {
    if n == 1 || pairs(n).is_empty() || !(2..n).contains(&taps) {
        return (n == 1 && taps == 1).then(|| vec![vec![1.0]]);
    }
    let both_signs = pairs(n).iter().flat_map(|&p| [p, -p]);
    let finite = Vec::from_iter([0.0].into_iter().chain(both_signs).map(f64::from));
    let at_finite = finite.iter().map(|a| {
        let slope: f64 = finite.iter().filter(|&b| b != a).map(|b| a - b).product();
        Vec::from_iter((0..taps).map(|tap| a.powi(tap as i32) / slope))
    });
    let at_infinity = Vec::from_iter((0..taps).map(|tap| f64::from(tap + 1 == taps)));
    Some(at_finite.chain([at_infinity]).collect())
}

struct Forward<'a> {
    pixels: &'a [Lanes],
    grid: TileGrid<'a>,
    /// The tile once its columns are transformed, column after column.
    work: &'a mut [Lanes],
    points: &'a mut [Lanes],
    pitch: usize,
}

impl Kernel for Forward<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        for_length!(self.grid.rows.len(), self.down(simd));
        for_length!(self.grid.columns.len(), self.across(simd));
    }
}

impl Forward<'_> {
    #[inline(always)]
    fn down<S: Simd, const N: usize>(&mut self, simd: S) {
        assert!(!self.pixels.is_empty());
        let rows = &self.grid.rows[..N];
        for (&column, work) in self.grid.columns.iter().zip(self.work.as_chunks_mut::<N>().0) {
            let mut pixels = [&self.pixels[0]; N];
            for y in 0..N {
                pixels[y] = &self.pixels[pixel_index(rows[y], column, self.pixels.len())];
            }
            for part in 0..S::PARTS {
                let mut line = [simd.splat(0.0); LONGEST];
                for y in 0..N {
                    line[y] = simd.read(pixels[y], part);
                }
                let line = to_points::<S, N>(simd, line);
                for y in 0..N {
                    simd.write(&mut work[y], part, line[y]);
                }
            }
        }
    }

    #[inline(always)]
    fn across<S: Simd, const N: usize>(&mut self, simd: S) {
        let height = self.grid.rows.len();
        for y in 0..height {
            for part in 0..S::PARTS {
                let mut line = [simd.splat(0.0); LONGEST];
                for (x, pixel) in line[..N].iter_mut().enumerate() {
                    *pixel = simd.read(&self.work[x * height + y], part);
                }
                let line = to_points::<S, N>(simd, line);
                for (x, &point) in line[..N].iter().enumerate() {
                    simd.write(&mut self.points[(y * N + x) * self.pitch], part, point);
                }
            }
        }
    }
}

struct Inverse<'a> {
    tile: [usize; 2],
    points: &'a [Lanes],
    pitch: usize,
    /// The tile once its rows are transformed, column after column.
    work: &'a mut [Lanes],
    pixels: &'a mut [Lanes],
    grid: TileGrid<'a>,
}

impl Kernel for Inverse<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        for_length!(self.tile[1], self.across(simd));
        for_length!(self.tile[0], self.down(simd));
    }
}

impl Inverse<'_> {
    #[inline(always)]
    fn across<S: Simd, const N: usize>(&mut self, simd: S) {
        let height = self.tile[0];
        for y in 0..height {
            for part in 0..S::PARTS {
                let mut line = [simd.splat(0.0); LONGEST];
                for (x, point) in line[..N].iter_mut().enumerate() {
                    *point = simd.read(&self.points[(y * N + x) * self.pitch], part);
                }
                to_outputs::<S, N>(
                    simd,
                    line,
                    self.grid.columns.len(),
                    #[inline(always)]
                    |x, output| simd.write(&mut self.work[x * height + y], part, output),
                );
            }
        }
    }

    #[inline(always)]
    fn down<S: Simd, const N: usize>(&mut self, simd: S) {
        assert!(!self.pixels.is_empty());
        let (rows, len) = (self.grid.rows, self.pixels.len());
        for (&column, work) in self.grid.columns.iter().zip(self.work.as_chunks::<N>().0) {
            for part in 0..S::PARTS {
                let mut line = [simd.splat(0.0); LONGEST];
                for y in 0..N {
                    line[y] = simd.read(&work[y], part);
                }
                to_outputs::<S, N>(
                    simd,
                    line,
                    rows.len(),
                    #[inline(always)]
                    |y, output| {
                        simd.write(
                            &mut self.pixels[pixel_index(rows[y], column, len)],
                            part,
                            output,
                        );
                    },
                );
            }
        }
    }
}
