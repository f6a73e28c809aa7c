//! What suits a device: the tiles of the product, and how much goes into one buffer or dispatch.

use conv::Shape;

use super::tensor::LANES;
use crate::compute::{Adapter, DeviceKind, Limits};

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

/// Lavapipe does every load lane by lane, and has no registers to run out of. So a thread takes
/// many sums. Four times as many would run a third faster, but take nine seconds to compile.
pub(super) const SOFTWARE_TILES: [Tile; 2] = [tile([16, 4], [8, 4], 1), tile([8, 1], [4, 1], 1)];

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

    fn fits(self, limits: &Limits) -> bool {
        let shared_bytes =
            self.terms * (self.pixels() + self.rows() * LANES) * size_of::<[f32; LANES]>();
        let most_threads = limits.invocations.min(limits.workgroup_size[0]);
        self.invocations() <= most_threads as usize && shared_bytes <= limits.shared_bytes as usize
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tuning {
    pub tiles: Vec<Tile>,
    /// The invocations that keep the device busy. Vulkan does not tell, so it goes by the kind.
    pub busy_invocations: usize,
    /// The multiply-adds that take as long as loading one quad.
    pub load_cost: usize,
    /// Of one buffer.
    pub part_words: usize,
    /// Of the images and results that are on their way at once, in each of two stages.
    pub chunk_words: usize,
    pub workgroups: [usize; 3],
    /// The terms of a sum in one pass. Lavapipe silently ends an invocation's loops after 65,535
    /// rounds in all; elsewhere this bounds the rounding errors, and a dispatch's time.
    pub terms: usize,
}

impl Tuning {
    pub fn new(adapter: &Adapter) -> Self {
        Self::for_device(adapter.kind(), &adapter.limits())
    }

    pub fn for_device(kind: DeviceKind, limits: &Limits) -> Self {
        let (tiles, busy_invocations, load_cost, terms) = match kind {
            DeviceKind::Discrete => (&GPU_TILES[..], 16_384, 6, 2048),
            DeviceKind::Integrated => (&GPU_TILES[1..], 4096, 6, 2048),
            DeviceKind::Software => (&SOFTWARE_TILES[..], 128, 60, 512),
        };
        let memory_words = (limits.memory_bytes / 4) as usize;
        Self {
            tiles: tiles.iter().copied().filter(|tile| tile.fits(limits)).collect(),
            busy_invocations,
            load_cost,
            part_words: limits.tensor_len.min(64 << 20),
            chunk_words: (memory_words / 16).min(16 << 20),
            workgroups: limits.workgroups.map(|count| count as usize),
            terms,
        }
    }

    /// The one with the least work, counting its unused edges and the idle part of the device.
    pub fn tile(&self, shape: &Shape) -> Tile {
        let output = shape.output();
        let (pixels, rows) = (
            output.batch.max(1) * output.height * output.width,
            shape.group_filters().div_ceil(LANES),
        );
        let cost = |tile: Tile| {
            let workgroups =
                [pixels.div_ceil(tile.pixels()), rows.div_ceil(tile.rows()), shape.groups()];
            let invocations = workgroups.map(|count| count as f64).iter().product::<f64>()
                * tile.invocations() as f64;
            let [pixels, rows] = tile.each;
            // A thread's share of filling the tile is a load, a store, and the arithmetic on
            // indexes.
            let filling = (4 * (tile.pixels() + tile.rows() * LANES)).div_ceil(tile.invocations());
            let term =
                pixels * rows * LANES * LANES + self.load_cost * (pixels + rows * LANES + filling);
            invocations.max(self.busy_invocations as f64) * term as f64
        };
        let best = self.tiles.iter().copied().min_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        best.expect("the smallest tiles fit every device")
    }
}
