//! Winograd's algorithm and the FFT. Both transform tiles, take one matrix product over the
//! channels for each of the transform's points, and transform back. Lanes span channels or filters.
//!
//! With tiles of one pixel nothing is transformed. That is a direct algorithm, and the better one
//! for images too small to fill the lanes.

mod packed;
mod tiling;

use cpu_kernels::convolution::{LANES, PointProducts, TileTransform, strip_vectors};
use sched::Pool;

use self::packed::Packed;
use self::tiling::Tiling;
use super::blocks::BlockSize;
use super::cost::{Estimate, Machine, overlapped, runs};
use super::method::{Design, Method, Panels};
use super::{Algorithm, Layout};
use crate::{Axis, Error, Layer, Shape};

/// Transformed filters may take this many floats, or a few times what the plain ones take.
const FILTER_BUDGET: f64 = 32e6;
const FILTER_GROWTH: f64 = 8.0;
/// Winograd's rounding errors grow with the taps, and with the tile.
const MOST_WINOGRAD_TAPS: usize = 5;

#[derive(Clone, Debug)]
pub(super) struct Transformed {
    shape: Shape,
    algorithm: Algorithm,
    tilings: [Tiling; 2],
    transform: TileTransform,
    /// The vectors of filters in a panel.
    panel: usize,
}

pub(super) fn designs(shape: &Shape, machine: &Machine) -> Vec<Transformed> {
    let mut designs = Vec::new();
    let mut add = |algorithm, tilings: [Tiling; 2]| {
        let (tile, taps) = (tilings.map(|tiling| tiling.len), tilings.map(|tiling| tiling.taps));
        let transform = match algorithm {
            Algorithm::Fourier => TileTransform::fourier(tile, taps),
            _ => TileTransform::winograd(tile, taps),
        };
        let algorithm = if tile == [1, 1] { Algorithm::Direct } else { algorithm };
        // A lone output needs a wide strip, to keep enough sums under way.
        let is_lone = shape.output().values() == shape.output().channels;
        let panel = if is_lone { 4 } else { strip_vectors(machine.isa) }
            .min(shape.group_filters().div_ceil(LANES));
        designs.extend(transform.map(|transform| Transformed {
            shape: *shape,
            algorithm,
            tilings,
            transform,
            panel,
        }));
    };
    let choices = |axis, lens: &[usize], keep: fn(&Tiling) -> bool| {
        let tilings = lens.iter().filter_map(|&len| Tiling::new(axis, len)).filter(keep);
        Vec::from_iter(tilings.chain([Tiling::plain(axis)]))
    };
    let lens: &[_] = if machine.options.is_precise { &[4, 6] } else { &[4, 6, 8] };
    let for_winograd = |axis| choices(axis, lens, |tiling| tiling.taps <= MOST_WINOGRAD_TAPS);
    // A tile should not be mostly overlap, nor mostly beyond the image.
    let for_fourier = |axis| {
        choices(axis, &[8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096], |tiling| {
            tiling.len <= 8 * tiling.taps && tiling.len / 2 < tiling.axis.output + tiling.taps
        })
    };
    for (algorithm, [down, across]) in [
        (Algorithm::Winograd, shape.axes().map(for_winograd)),
        (Algorithm::Fourier, shape.axes().map(for_fourier)),
    ] {
        for &down in &down {
            across.iter().for_each(|&across| add(algorithm, [down, across]));
        }
    }
    if machine.layout == Layout::ChannelsLast {
        designs.retain(|design| design.algorithm == Algorithm::Winograd && design.is_dense());
    }
    designs.retain(|design| {
        design.weights() <= FILTER_BUDGET.max(FILTER_GROWTH * design.plain_weights())
    });
    designs
}

/// The parts of the scratch, in vectors.
struct Parts {
    /// The block's transformed tiles, which stay while its panels are computed.
    inputs: usize,
    work: usize,
    /// While staging, one image's patch takes the place of the rest.
    patch: usize,
    /// So do the same pixels as planes, if the input has to be sorted into phases first.
    phases: usize,
    products: usize,
    /// One vector of filters' outputs, and a pixel for those that are not wanted.
    pixels: usize,
    planes: usize,
}

impl Transformed {
    fn phases(&self) -> usize {
        self.tilings[0].phases * self.tilings[1].phases
    }

    /// The terms of each point's sums: each phase of each channel.
    fn depth(&self) -> usize {
        self.shape.group_channels() * self.phases()
    }

    /// Of one group's filters.
    fn vectors(&self) -> usize {
        self.shape.group_filters().div_ceil(LANES)
    }

    /// The floats of all transformed filters.
    fn weights(&self) -> f64 {
        [self.shape.groups(), self.vectors() * LANES, self.depth(), self.transform.points()]
            .map(|len| len as f64)
            .iter()
            .product()
    }

    fn plain_weights(&self) -> f64 {
        self.shape.filter().map(|len| len as f64).iter().product()
    }

    fn products(&self, block: BlockSize, vectors: usize) -> PointProducts {
        let [down, across] = [0, 1].map(|axis| self.tilings[axis].tiles(block.pixels[axis]));
        let tiles = block.images * down * across;
        PointProducts { points: self.transform.points(), tiles, depth: self.depth(), vectors }
    }

    /// Whether a patch is 16 channels as they lie. If not, it is 16 terms, sorted into their phases first.
    fn is_dense(&self) -> bool {
        self.tilings.iter().all(|tiling| tiling.is_dense())
            && (self.phases() == 1 || self.shape.group_channels().is_multiple_of(LANES))
    }

    /// How many a patch has on each axis.
    fn patch_phases(&self) -> [usize; 2] {
        self.tilings.map(|tiling| if self.is_dense() { tiling.phases } else { 1 })
    }

    /// The most rows and columns of a block's patch. A dense one leaves out the padding.
    fn patch(&self, block: BlockSize) -> [usize; 2] {
        [0, 1].map(|at| {
            let (tiling @ Tiling { axis, .. }, outputs) = (self.tilings[at], block.pixels[at]);
            if self.is_dense() {
                axis.reach(outputs).min(axis.input)
            } else {
                tiling.reach(outputs)
            }
        })
    }

    fn parts(&self, block: BlockSize) -> Parts {
        let products = self.products(block, self.panel);
        let [rows, columns] = self.patch(block);
        let (patch, outputs) = (rows * columns + LANES, block.volume().next_multiple_of(LANES));
        Parts {
            inputs: products.points.saturating_mul(products.input_pitch()),
            work: self.transform.work_len(),
            patch,
            phases: if self.is_dense() { 0 } else { patch },
            products: products.points * products.sum_pitch(),
            pixels: outputs + 1,
            planes: outputs,
        }
    }

    /// The cycles to transform 16 channels of one tile, either way.
    fn transform_cycles(&self, machine: &Machine) -> f64 {
        let [down, across] = self.tilings.map(|tiling| tiling.len as f64);
        let operations = match self.algorithm {
            Algorithm::Fourier => 3.5 * (down * across).log2() + 12.0,
            _ => 0.5 * (down + across) + 4.0,
        };
        50.0 + machine.arithmetic(down * across * operations)
    }
}

impl Design for Transformed {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn describe(&self) -> String {
        match self.tilings.map(|tiling| tiling.len) {
            [1, 1] => self.algorithm.to_string(),
            [down, across] => format!("{} on {down}×{across} tiles", self.algorithm),
        }
    }

    fn axes(&self) -> [Axis; 2] {
        self.shape.axes()
    }

    fn steps(&self) -> [usize; 2] {
        self.tilings.map(Tiling::period)
    }

    fn filters(&self) -> Panels {
        Panels::of(&self.shape, self.panel * LANES)
    }

    fn filter_growth(&self) -> f64 {
        (self.weights() - self.plain_weights()).max(0.0)
    }

    fn scratch_len(&self, block: BlockSize) -> usize {
        let Parts { inputs, work, patch, phases, products, pixels, planes } = self.parts(block);
        inputs
            .saturating_add(work + (patch + phases).max(products + pixels + planes))
            .saturating_mul(LANES)
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate {
        let PointProducts { points, tiles, depth, .. } = self.products(block, self.panel);
        let (parts, scratch) = (self.parts(block), self.scratch_len(block) as f64);
        let (channels, images) = (self.shape.group_channels(), block.images as f64);
        let (term_vectors, vectors) = (depth.div_ceil(LANES) as f64, self.vectors() as f64);
        let patches = term_vectors / self.patch_phases().iter().product::<usize>() as f64;
        let transforming = tiles as f64 * self.transform_cycles(machine);

        let [rows, columns] = [0, 1].map(|at| self.tilings[at].axis.reach(block.pixels[at]));
        let (runs, len) =
            runs(rows.min(self.shape.input().height), columns, self.shape.input().width);
        let [rows, columns] = self.patch(block);
        let sorting = match self.is_dense() {
            true => 60.0 * runs,
            false => {
                LANES as f64
                    * machine.gathering(rows as f64, columns as f64, self.tilings[1].axis.stride)
            }
        };
        let forward = if points == 1 { machine.copies(tiles as f64) } else { transforming };
        let stage = machine.channel_runs(channels, images * runs, len)
            + patches * images * (machine.transposes(parts.patch as f64) + sorting)
            + term_vectors * forward
            + machine.traffic(parts.inputs as f64, scratch);

        let arithmetic = points as f64
            * machine.product(tiles, depth, self.vectors())
            * machine.past_first_cache(depth * (tiles + self.panel * LANES));
        let weights = points as f64 * depth as f64 * vectors;
        let traffic = machine.traffic(weights, self.weights() + scratch)
            + machine.traffic(parts.inputs as f64 * self.filters().in_group() as f64, scratch);
        let outputs = transforming
            + machine.transposes(parts.pixels as f64)
            + machine.copies(1.5 * parts.pixels as f64)
            + machine.traffic(2.0 * (points * tiles) as f64, scratch);
        Estimate { stage, compute: overlapped(arithmetic, traffic) + vectors * outputs }
    }

    fn prepare(
        &self,
        layer: &Layer,
        _: BlockSize,
        machine: &Machine,
        pool: &mut Pool,
    ) -> Result<Box<dyn Method>, Error> {
        Ok(Box::new(Packed::new(self.clone(), layer, machine, pool)?))
    }
}
