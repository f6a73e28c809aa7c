//! A product with too few tiles to fill the GPU *splits* each tile's terms over several blocks.

use std::sync::Arc;

use crate::{Buffer, Context, Error, Gpu, Pinned, Stream};

/// In floats, for each multiprocessor.
const ROOM: usize = 1 << 16;
/// The fewest that a tile has.
const FEWEST_SUMS: usize = 1 << 10;

/// `Splits` in `kernels/splits.cuh`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Splits {
    partials: u64,
    arrivals: u64,
    count: u32,
}

/// What a product's time depends on. Costs are in any one unit.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// In all.
    pub tiles: usize,
    /// In one tile.
    pub sums: usize,
    /// Which the splits share out.
    pub steps: usize,
    /// How many blocks a multiprocessor takes at once.
    pub resident: usize,
    /// Of a block's step on a busy multiprocessor, and in a block that has one to itself.
    pub step_costs: [f32; 2],
    /// Of a block's start and end, and of adding one split's sums.
    pub fixed_costs: [f32; 2],
}

impl Tiling {
    /// The best number of splits, with its cost.
    pub fn best(&self, multiprocessors: usize) -> (usize, f32) {
        let most = most_splits(multiprocessors, self.tiles, self.sums).min(self.steps).max(1);
        // No split may be left without a step.
        let counts = (1..=most).map(|count| self.steps.div_ceil(self.steps.div_ceil(count)));
        let costs = counts.map(|count| (count, self.cost(count, multiprocessors)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("one split is possible")
    }

    fn cost(&self, splits: usize, multiprocessors: usize) -> f32 {
        let ([busy, alone], [ends, adding]) = (self.step_costs, self.fixed_costs);
        let blocks = (self.tiles * splits).div_ceil(multiprocessors.max(1));
        let rounds = blocks.div_ceil(self.resident) as f32;
        let step = (blocks as f32 * busy).max(rounds * alone);
        let added = if splits > 1 { splits + blocks } else { 0 };
        self.steps.div_ceil(splits) as f32 * step + rounds * ends + added as f32 * adding
    }
}

fn most_splits(multiprocessors: usize, tiles: usize, sums: usize) -> usize {
    multiprocessors * ROOM / sums.max(FEWEST_SUMS) / tiles.max(1)
}

/// Where the splits of one stream's products meet. It takes its memory when first needed.
#[derive(Debug)]
pub struct SplitRoom {
    context: Arc<Context>,
    buffers: Option<[Buffer; 2]>,
}

impl SplitRoom {
    /// With no memory yet.
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: Arc::clone(context), buffers: None }
    }

    /// Whether so many `tiles` of so many `sums` have room for `count` splits.
    pub fn fits(gpu: &Gpu, count: usize, [tiles, sums]: [usize; 2]) -> bool {
        count <= most_splits(gpu.multiprocessors(), tiles, sums)
    }

    /// For a kernel that is launched with `count` blocks for each tile. They must [fit](Self::fits).
    pub fn splits(&mut self, count: usize) -> Result<Splits, Error> {
        if count == 1 {
            return Ok(Splits { count: 1, ..Splits::default() });
        }
        let context = &self.context;
        let [partials, arrivals] = match &mut self.buffers {
            Some(buffers) => buffers,
            none => {
                let room = context.gpu().multiprocessors() * ROOM;
                let tiles = room / FEWEST_SUMS;
                let (arrivals, zeros) =
                    (Buffer::new(context, tiles)?, Pinned::new(context, tiles)?);
                let stream = Stream::new(context)?;
                stream.copy_to_gpu((&zeros, 0..tiles), (&arrivals, 0))?;
                context.synchronize()?;
                none.insert([Buffer::new(context, room)?, arrivals])
            }
        };
        let [partials, arrivals] = [partials.address(context)?, arrivals.address(context)?];
        Ok(Splits { partials, arrivals, count: count as u32 })
    }
}
