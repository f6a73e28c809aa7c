//! The tiles of the two matrix products, and the choice among them.

use std::fmt;

use conv::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tile {
    pub pixels: usize,
    pub filters: usize,
    /// Of four channels each, in one step.
    pub terms: usize,
    pub threads: usize,
}

const fn tile(pixels: usize, filters: usize, terms: usize, threads: usize) -> Tile {
    Tile { pixels, filters, terms, threads }
}

/// As `kernels/f32.cu` has them.
pub(crate) const F32_TILES: [Tile; 4] =
    [tile(128, 128, 4, 256), tile(128, 64, 2, 128), tile(64, 64, 4, 128), tile(32, 32, 4, 128)];

/// As `kernels/tf32.cu` has them.
pub(crate) const TF32_TILES: [Tile; 3] =
    [tile(128, 128, 4, 128), tile(128, 64, 4, 128), tile(64, 64, 4, 128)];

/// As `kernels/f32_trials.cu` has them. A *trial* is there to be timed on a card, and no plan
/// chooses it. Trials have modules of their own, so that no job waits for the driver to compile them.
pub(crate) const F32_TRIALS: [Tile; 5] = [
    tile(256, 64, 4, 256),
    tile(64, 128, 2, 128),
    tile(128, 32, 4, 128),
    tile(64, 32, 4, 128),
    tile(32, 64, 4, 128),
];

/// As `kernels/tf32_trials.cu` has them.
pub(crate) const TF32_TRIALS: [Tile; 4] =
    [tile(64, 128, 4, 128), tile(128, 32, 4, 128), tile(64, 32, 4, 128), tile(32, 64, 4, 128)];

/// Fetching a quad takes about as long as its products with so many others.
const FETCH_COST: usize = 12;

impl Tile {
    pub fn blocks(self, pixels: usize, filters: usize, groups: usize) -> usize {
        pixels.div_ceil(self.pixels) * (filters / groups).div_ceil(self.filters) * groups
    }

    /// The one that leaves the busiest multiprocessor the least to do. A large tile fetches less
    /// for each product, but wastes more at the edges, and may leave multiprocessors idle.
    pub fn best(tiles: &[Self], shape: &Shape, multiprocessors: usize) -> Self {
        let output = shape.output();
        let pixels = output.batch.max(1) * output.height * output.width;
        let work = |tile: &Self| {
            let rounds = tile
                .blocks(pixels, output.channels, shape.groups())
                .div_ceil(multiprocessors.max(1));
            rounds.saturating_mul(
                tile.pixels * tile.filters + FETCH_COST * (tile.pixels + tile.filters),
            )
        };
        tiles.iter().copied().min_by_key(work).expect("there are tiles")
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.pixels, self.filters)
    }
}
