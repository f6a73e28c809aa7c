//! The tiles of the two matrix products, and the choice among them.

use std::fmt;

use conv::Shape;
use cuda::Tiling;

use crate::kernels::LANES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub pixels: usize,
    pub filters: usize,
    /// Of four channels each, in one step.
    pub terms: usize,
    pub threads: usize,
    /// As [`Tiling`] has them, in microseconds. They are estimates from an H100's peak rates.
    resident: usize,
    step_costs: [f32; 2],
    fixed_costs: [f32; 2],
}

const fn tile(sizes: [usize; 5], step_costs: [f32; 2], fixed_costs: [f32; 2]) -> Tile {
    let [pixels, filters, terms, threads, resident] = sizes;
    Tile { pixels, filters, terms, threads, resident, step_costs, fixed_costs }
}

/// As `kernels/f32.cu` has them.
pub(crate) const F32_TILES: [Tile; 4] = [
    tile([128, 128, 4, 256, 1], [1.5, 1.5], [3.0, 0.8]),
    tile([128, 64, 4, 128, 2], [0.8, 1.0], [3.0, 0.4]),
    tile([64, 64, 4, 128, 4], [0.45, 0.6], [2.0, 0.2]),
    tile([32, 32, 4, 128, 6], [0.17, 0.4], [2.0, 0.1]),
];

/// As `kernels/tf32.cu` has them.
pub(crate) const TF32_TILES: [Tile; 3] = [
    tile([128, 128, 8, 128, 2], [0.6, 0.8], [3.0, 0.8]),
    tile([128, 64, 8, 128, 3], [0.35, 0.5], [3.0, 0.4]),
    tile([64, 64, 8, 128, 4], [0.2, 0.4], [2.0, 0.2]),
];

/// Of the tensor cores' product.
const STAGES: usize = 3;

impl Tile {
    pub fn sums(self) -> usize {
        self.pixels * self.filters
    }

    /// The shared memory of the tensor cores' product. A term is as large as a quad.
    pub fn staged_bytes(self) -> usize {
        STAGES * self.terms * (self.pixels + self.filters + 1) * size_of::<[f32; LANES]>()
    }

    pub fn count(self, pixels: usize, filters: usize, groups: usize) -> usize {
        pixels.div_ceil(self.pixels) * (filters / groups).div_ceil(self.filters) * groups
    }

    pub fn steps(self, shape: &Shape) -> usize {
        let [_, channels, rows, columns] = shape.filter();
        (channels.div_ceil(LANES) * rows * columns).div_ceil(self.terms)
    }

    /// The best number of splits, and the time with those.
    pub fn splits(self, shape: &Shape, multiprocessors: usize) -> (usize, f32) {
        let (Self { resident, step_costs, fixed_costs, .. }, output) = (self, shape.output());
        let pixels = output.batch.max(1) * output.height * output.width;
        let tiles = self.count(pixels, output.channels, shape.groups());
        let (sums, steps) = (self.sums(), self.steps(shape));
        Tiling { tiles, sums, steps, resident, step_costs, fixed_costs }.best(multiprocessors)
    }

    /// A large tile fetches less for each product, but wastes more at the edges, and has more sums
    /// to add up if it must be split.
    pub fn best(tiles: &[Self], shape: &Shape, multiprocessors: usize) -> Self {
        let time = |tile: &Self| tile.splits(shape, multiprocessors).1;
        tiles.iter().copied().min_by(|a, b| time(a).total_cmp(&time(b))).expect("there are tiles")
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.pixels, self.filters)
    }
}
