//! What suits a device: the tiles of the product, and how much goes into one buffer or dispatch.

use conv::Shape;

use super::tensor::LANES;
use super::tile::{GPU_TILES, SOFTWARE_TILES, Tile};
use vulkan::{Adapter, DeviceKind, Limits};

#[derive(Clone, Debug)]
pub(super) struct Tuning {
    pub tiles: Vec<Tile>,
    /// The invocations that keep the device busy. Vulkan does not tell, so it goes by the kind.
    pub busy_invocations: usize,
    /// The multiply-adds that take as long as loading one quad from shared memory.
    pub load_cost: usize,
    /// Likewise, to or from the device's memory.
    pub memory_cost: usize,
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
        let (tiles, busy_invocations, [load_cost, memory_cost], terms) = match kind {
            DeviceKind::Discrete => (&GPU_TILES[..], 16_384, [6, 160], 2048),
            DeviceKind::Integrated => (&GPU_TILES[1..], 4096, [6, 160], 2048),
            _ => (&SOFTWARE_TILES[..], 128, [60, 120], 512),
        };
        let memory_words = (limits.memory_bytes / 4) as usize;
        Self {
            tiles: tiles.iter().copied().filter(|tile| tile.fits(limits)).collect(),
            busy_invocations,
            load_cost,
            memory_cost,
            part_words: limits.tensor_len.min(64 << 20),
            chunk_words: (memory_words / 16).min(16 << 20),
            workgroups: limits.workgroups.map(|count| count as usize),
            terms,
        }
    }

    /// The one with the least work.
    pub fn tile(&self, shape: &Shape) -> Tile {
        let work = |tile| self.work_with(tile, shape);
        let best = self.tiles.iter().copied().min_by(|&a, &b| work(a).total_cmp(&work(b)));
        best.expect("the smallest tiles fit every device")
    }

    /// The time of a direct convolution, in multiply-adds.
    pub fn work(&self, shape: &Shape) -> f64 {
        self.work_with(self.tile(shape), shape)
    }

    /// It counts the tiles' unused edges, and the idle part of the device.
    fn work_with(&self, tile: Tile, shape: &Shape) -> f64 {
        let output = shape.output();
        let workgroups = [
            (output.batch.max(1) * output.height * output.width).div_ceil(tile.pixels()),
            shape.group_filters().div_ceil(LANES).div_ceil(tile.rows()),
            shape.groups(),
        ];
        let invocations = workgroups.map(|count| count as f64).iter().product::<f64>()
            * tile.invocations() as f64;
        let [pixels, rows] = tile.each;
        // A thread's share of filling the tile is a load, a store, and the arithmetic on indexes.
        let filling = (4 * tile.shared_quads()).div_ceil(tile.invocations());
        let term =
            pixels * rows * LANES * LANES + self.load_cost * (pixels + rows * LANES + filling);
        let [_, channels, down, across] = shape.filter();
        let terms = channels.div_ceil(LANES) * down * across;
        invocations.max(self.busy_invocations as f64) * term as f64 * terms as f64
    }
}
