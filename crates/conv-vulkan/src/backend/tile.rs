//! The tiles of the matrix product.

use std::fmt;
use std::str::FromStr;

use super::tensor::LANES;
use vulkan::Limits;

/// A tile of `shaders/tiled_product.glsl`. All sizes are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tile {
    /// Along the pixels, and along the filters.
    pub threads: [usize; 2],
    /// Each thread's pixels, and its rows of four filters.
    pub each: [usize; 2],
    /// The terms that are in shared memory at once.
    pub terms: usize,
}

const fn tile(threads: [usize; 2], each: [usize; 2], terms: usize) -> Tile {
    Tile { threads, each, terms }
}

/// With 64 sums for each thread, arithmetic outweighs the reads of shared memory. The smaller ones
/// are for few filters or pixels, and fit the least that Vulkan allows a device.
pub(super) const GPU_TILES: [Tile; 6] = [
    tile([16, 16], [8, 2], 2),
    tile([16, 8], [8, 2], 2),
    tile([16, 8], [4, 2], 4),
    tile([16, 8], [2, 1], 4),
    tile([32, 4], [4, 1], 2),
    tile([64, 1], [4, 1], 1),
];

/// Worth timing on a GPU beside those. No plan chooses them.
pub(super) const GPU_TRIALS: [Tile; 4] = [
    tile([16, 16], [8, 2], 4),
    tile([16, 16], [4, 2], 4),
    tile([8, 16], [4, 1], 4),
    tile([8, 8], [8, 2], 2),
];

/// Lavapipe does every load lane by lane, and has no registers to run out of. So a thread takes
/// many sums, and in the first two loads its own weights. The second is for the few tiles that
/// Winograd's method makes of a small image.
pub(super) const SOFTWARE_TILES: [Tile; 3] =
    [tile([1, 8], [16, 2], 1), tile([1, 8], [4, 2], 2), tile([8, 1], [4, 1], 1)];

impl Tile {
    pub fn invocations(self) -> usize {
        self.threads[0] * self.threads[1]
    }

    pub fn pixels(self) -> usize {
        self.threads[0] * self.each[0]
    }

    pub fn rows(self) -> usize {
        self.threads[1] * self.each[1]
    }

    /// The quads of one term that go through shared memory. Weights do not if each has one reader.
    pub fn shared_quads(self) -> usize {
        self.pixels() + if self.threads[0] > 1 { self.rows() * LANES } else { 0 }
    }

    pub fn fits(self, limits: &Limits) -> bool {
        let shared_bytes =
            self.terms * (self.pixels() + self.rows() * LANES) * size_of::<[f32; LANES]>();
        let most_threads = limits.invocations.min(limits.workgroup_size[0]);
        self.invocations() <= most_threads as usize && shared_bytes <= limits.shared_bytes as usize
    }
}

/// Its pixels by filters, each thread's, and its terms: `128x64-8x8-2`.
impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (filters, [own_pixels, own_rows]) = (self.rows() * LANES, self.each);
        write!(f, "{}x{filters}-{own_pixels}x{}-{}", self.pixels(), own_rows * LANES, self.terms)
    }
}

impl FromStr for Tile {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.parse().ok().filter(|size: &u16| size.is_power_of_two());
        let sizes = name.split(['x', '-']).map(|text| number(text).map(usize::from));
        let Some(&[pixels, filters, own_pixels, own_filters, terms]) =
            sizes.collect::<Option<Vec<_>>>().as_deref()
        else {
            return Err("it must be five powers of two, as in 128x64-8x8-2");
        };
        if own_pixels > pixels || !(LANES..=filters).contains(&own_filters) {
            return Err("a thread has at least 4 filters, and no more than the whole tile");
        }
        // Beyond that, a driver compiles for minutes.
        if own_pixels * own_filters * terms > 1024 {
            return Err("a thread's pixels times its filters times the terms are at most 1024");
        }
        Ok(tile(
            [pixels / own_pixels, filters / own_filters],
            [own_pixels, own_filters / LANES],
            terms,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_their_tiles_back_and_nonsense_is_refused() {
        assert_eq!(GPU_TILES[1].to_string(), "128x64-8x8-2");
        for tile in GPU_TILES.into_iter().chain(GPU_TRIALS).chain(SOFTWARE_TILES) {
            assert_eq!(tile.to_string().parse(), Ok(tile));
        }
        for name in ["", "128x64", "96x64-8x8-2", "4x64-8x8-2", "64x64-8x2-2", "64x64-64x64-1"] {
            assert!(name.parse::<Tile>().is_err(), "{name}");
        }
    }
}
