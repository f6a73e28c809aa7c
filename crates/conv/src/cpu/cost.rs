//! What a block costs, in processor cycles.
//!
//! The estimates only have to put the candidates in order. They come from counting instructions
//! and cache lines, and nothing is timed, so a plan is the same on every run.

use cpu_kernels::Isa;
use cpu_kernels::convolution::{LANES, strip_vectors};

use super::caches::Caches;
use super::{CpuOptions, Layout};

/// Cycles for each line that comes from the last cache, and from memory.
const LINE_FROM_LAST_CACHE: f64 = 4.0;
const LINE_FROM_MEMORY: f64 = 11.0;
/// Starting on a run of a tensor's values, which the hardware has not seen coming.
const NEW_RUN: f64 = 25.0;
/// The cycles that a run must save for each further float of filters. Without this rent, a network
/// would take hundreds of megabytes to gain one percent.
const RENT: f64 = 0.15;
const HIGH_RENT: f64 = 6.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Machine {
    pub isa: Isa,
    pub threads: usize,
    caches: Caches,
    pub options: CpuOptions,
    /// That of the layer being planned.
    pub layout: Layout,
}

/// The cycles that one group of one block takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub stage: f64,
    /// For all of the group's filters.
    pub compute: f64,
}

impl Machine {
    pub fn new(isa: Isa, threads: usize) -> Self {
        Self {
            isa,
            threads,
            caches: Caches::of_this_machine(),
            options: CpuOptions::default(),
            layout: Layout::ChannelsFirst,
        }
    }

    pub fn rent(&self) -> f64 {
        if self.options.saves_memory { HIGH_RENT } else { RENT }
    }

    /// `count` operations on 16 lanes, at two instructions a cycle.
    pub fn arithmetic(&self, count: f64) -> f64 {
        count * (LANES / 2) as f64 / self.isa.register_width() as f64
    }

    /// `count` vectors that are loaded and stored.
    pub fn copies(&self, count: f64) -> f64 {
        2.0 * self.arithmetic(count)
    }

    /// `count` pixels of 16 channels that are turned from planes or into them, if there are planes.
    pub fn transposes(&self, count: f64) -> f64 {
        if self.layout == Layout::ChannelsFirst { 4.0 * count } else { self.copies(count) }
    }

    /// The multiply-adds of a matrix product of `rows` by `depth` by `vectors`.
    pub fn product(&self, rows: usize, depth: usize, vectors: usize) -> f64 {
        let strips = vectors.div_ceil(strip_vectors(self.isa)) as f64;
        let tiles = rows.div_ceil(cpu_kernels::convolution::TILE_ROWS) as f64 * strips;
        // A step takes at least as long as one multiply-add's latency.
        let step = self.arithmetic((rows * vectors) as f64).max(4.0 * tiles);
        step * depth as f64 + 30.0 * tiles
    }

    /// How much longer a product takes if its factors, of so many `floats`, leave the first cache.
    pub fn past_first_cache(&self, floats: usize) -> f64 {
        1.0 + 0.2 * (4.0 * floats as f64 / self.caches.first - 0.5).clamp(0.0, 1.0)
    }

    /// Copying one plane's `runs` of `len` values, which lie `step` apart.
    pub fn gathering(&self, runs: f64, len: f64, step: usize) -> f64 {
        let each = if step <= 2 { self.copies(step as f64) } else { 20.0 };
        20.0 + runs * (10.0 + (len / LANES as f64).ceil() * each)
    }

    /// Copying sums to the output, in `runs` of `len`.
    pub fn finishing(&self, runs: f64, len: usize) -> f64 {
        let each = if len < LANES {
            2.0 * len as f64
        } else {
            self.copies(1.5) * len.div_ceil(LANES) as f64
        };
        runs * (12.0 + each)
    }

    /// Reading or writing `vectors` once, as part of a working set of so many `floats`.
    pub fn traffic(&self, vectors: f64, floats: f64) -> f64 {
        // The share that a cache misses grows from when it is half full.
        let missed = |cache: f64| (4.0 * floats / cache - 0.5).clamp(0.0, 1.0);
        let beyond = LINE_FROM_MEMORY - LINE_FROM_LAST_CACHE;
        vectors
            * (missed(self.caches.second) * LINE_FROM_LAST_CACHE
                + missed(self.caches.last) * beyond)
    }

    /// Reading or writing a tensor in `runs` of `len` floats.
    pub fn tensor_runs(&self, runs: f64, len: f64) -> f64 {
        runs * (NEW_RUN + LINE_FROM_LAST_CACHE * (len / LANES as f64 + 1.0))
    }

    /// Likewise for `runs` of `len` pixels, in so many `channels`.
    pub fn channel_runs(&self, channels: usize, runs: f64, len: f64) -> f64 {
        match self.layout {
            Layout::ChannelsFirst => self.tensor_runs(channels as f64 * runs, len),
            Layout::ChannelsLast => self.tensor_runs(runs, channels as f64 * len),
        }
    }
}

/// Two things that overlap, though not perfectly.
pub(super) fn overlapped(a: f64, b: f64) -> f64 {
    a.max(b) + 0.3 * a.min(b)
}

/// The runs, and the floats in each, that `rows × columns` pixels make in a plane `width` wide.
pub(super) fn runs(rows: usize, columns: usize, width: usize) -> (f64, f64) {
    if columns >= width { (1.0, (rows * width) as f64) } else { (rows as f64, columns as f64) }
}
