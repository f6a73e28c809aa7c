//! The direct algorithm for images with their channels last: a matrix product whose lanes span filters.
//!
//! A row of a pixel's window is one run of memory, so the product reads the input where it lies. Only
//! padding and gates need a copy.

use cpu_kernels::Floats;
use cpu_kernels::convolution::{
    LANES, Lanes, Offsets, TILE_ROWS, Upcoming, Windows, pack_filters, piece_len, weigh_windows,
};
use sched::Pool;

use super::blocks::BlockSize;
use super::cost::{Estimate, Machine, overlapped};
use super::input::Input;
use super::method::{Design, Method, Panels, Task};
use super::output::Destination;
use super::{Algorithm, room_for_filters};
use crate::{Axis, Error, Layer, Shape};

/// In floats of a piece of its weights.
const LARGEST_PANEL: usize = 1 << 16;
/// The cycles that a panel takes to start on a run of outputs.
const FOR_EACH_PIXEL: f64 = 20.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Windowed {
    shape: Shape,
    algorithm: Algorithm,
    axes: [Axis; 2],
    /// The most vectors of filters in a panel.
    panel: usize,
}

pub(super) fn designs(shape: &Shape) -> Vec<Windowed> {
    let mut ways = vec![(Algorithm::Direct, shape.axes())];
    if shape.is_pointwise() {
        // Rows mean nothing here, so an image is one long row.
        let [down, across] = shape.axes();
        let axes =
            [1, down.input * across.input].map(|len| Axis { input: len, output: len, ..down });
        ways = vec![(Algorithm::Pointwise, axes), (Algorithm::Direct, axes)];
    }
    let (vectors, piece) = (shape.group_filters().div_ceil(LANES), piece_len(shape.depth()));
    let widest = vectors.div_ceil((vectors * LANES * piece).div_ceil(LARGEST_PANEL));
    // Narrower ones let more threads share a few pixels.
    let halved = |&panel: &usize| (panel > 4).then(|| panel.div_ceil(2).next_multiple_of(4));
    let panels = std::iter::successors(Some(widest.next_multiple_of(4).min(vectors)), halved);
    let design = |panel, &(algorithm, axes)| Windowed { shape: *shape, algorithm, axes, panel };
    panels.flat_map(|panel| ways.iter().map(move |way| design(panel, way))).collect()
}

impl Windowed {
    fn is_padded(&self) -> bool {
        self.axes.iter().any(|axis| axis.padding > 0)
    }

    /// The rows and the columns of input that a block reads.
    fn patch(&self, block: BlockSize) -> [usize; 2] {
        [0, 1].map(|at| self.axes[at].reach(block.pixels[at]))
    }

    /// The vectors of the scratch's parts: a copy of the input, and the sums of earlier pieces.
    fn parts(&self, block: BlockSize) -> [usize; 2] {
        let ([rows, columns], depth) = (self.patch(block), self.shape.depth());
        let may_copy = self.is_padded() || self.shape.is_pointwise();
        let copy = [rows, columns, block.images, self.shape.group_channels(), may_copy.into()];
        let sums = if piece_len(depth) < depth { block.volume() * self.panel } else { 0 };
        [copy.into_iter().fold(1, usize::saturating_mul).div_ceil(LANES), sums]
    }

    /// The floats from one row and from one pixel to the next, where the product reads them.
    fn pitches(&self) -> [usize; 2] {
        let [width, channels] = match self.is_padded() {
            true => [self.axes[1].reach(self.axes[1].output), self.shape.group_channels()],
            false => [self.axes[1].input, self.shape.input().channels],
        };
        [width * channels, channels]
    }
}

impl Design for Windowed {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn axes(&self) -> [Axis; 2] {
        self.axes
    }

    /// A block's pixels are consecutive.
    fn steps(&self) -> [usize; 2] {
        [1, if self.shape.is_pointwise() { TILE_ROWS } else { self.axes[1].output }]
    }

    fn filters(&self) -> Panels {
        Panels::of(&self.shape, self.panel * LANES)
    }

    fn scratch_len(&self, block: BlockSize) -> usize {
        self.parts(block).into_iter().fold(0, usize::saturating_add).saturating_mul(LANES)
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate {
        let (panels, depth, [rows, columns]) =
            (self.filters(), self.shape.depth(), self.patch(block));
        let input = block.images as f64 * rows as f64 * columns as f64 * panels.channels as f64;
        let piece = (piece_len(depth) * panels.len) as f64;
        let in_use = input + 2.0 * piece + (block.volume() * panels.len) as f64;
        let (vectors, passes) = (panels.group_len.div_ceil(LANES), panels.in_group() as f64);
        let weights = vectors as f64 * depth as f64;
        // In a network, no layer finds its weights in a core's own cache.
        let traffic = machine.traffic(weights, weights * LANES as f64 + 2.0 * piece)
            + machine.traffic((passes - 1.0) * input / LANES as f64, in_use);
        let copying = machine.copies(input / LANES as f64) + machine.traffic(input / 8.0, in_use);
        Estimate {
            stage: machine.tensor_runs(1.0, input) + if self.is_padded() { copying } else { 0.0 },
            compute: overlapped(machine.product(block.volume(), depth, vectors), traffic)
                + passes
                    * (FOR_EACH_PIXEL * block.volume() as f64
                        + machine.copies(input / LANES as f64)),
        }
    }

    fn prepare(
        &self,
        layer: &Layer,
        _: BlockSize,
        machine: &Machine,
        pool: &mut Pool,
    ) -> Result<Box<dyn Method>, Error> {
        let (shape, [down, across]) = (&self.shape, self.axes);
        let (channels, depth) = (shape.group_channels(), shape.depth());
        let len = shape.groups() * shape.group_filters().next_multiple_of(LANES) * depth;
        let mut weights = room_for_filters(len, machine.options)?;
        let taps = down.taps * across.taps;
        let order = Vec::from_iter((0..depth).map(|term| term % channels * taps + term / channels));
        let mut rest: &mut [Lanes] = weights.as_chunks_mut().0;
        let panels = self.filters().iter().map_while(|filters| {
            let packed = rest.split_off_mut(..filters.len().div_ceil(LANES) * depth)?;
            Some((&layer.filters()[filters.start * depth..filters.end * depth], packed))
        });
        pool.map(panels, |(filters, packed)| pack_filters(machine.isa, filters, &order, packed));

        let [row_pitch, pitch] = self.pitches();
        let together = if across.dilation * pitch == channels { across.taps } else { 1 };
        let offset = |tap: usize| {
            tap / across.taps * down.dilation * row_pitch
                + tap % across.taps * across.dilation * pitch
        };
        let runs = (0..taps).step_by(together).map(offset).collect();
        Ok(Box::new(Packed { design: *self, runs, run_len: together * channels, weights }))
    }
}

#[derive(Debug)]
struct Packed {
    design: Windowed,
    runs: Offsets,
    run_len: usize,
    /// Panel after panel.
    weights: Floats,
}

impl Packed {
    fn is_copied(&self, input: Input) -> bool {
        self.design.is_padded() || input.gates.is_some()
    }

    /// `target` gets the block's patch of one `image`.
    fn copy(&self, Task { isa, block, group, input, .. }: &Task, image: usize, target: &mut [f32]) {
        let [down, across] = self.design.axes;
        let (channels, pitch) = (self.design.shape.group_channels(), input.shape.channels);
        let (source, columns) = (input.image(image), across.pixels_read(&block.pixels[1]));
        let before = (columns.start as isize - across.position(block.pixels[1].start, 0)) as usize;
        let rows = target.chunks_mut(across.reach(block.pixels[1].len()) * channels);
        for (y, row) in (down.position(block.pixels[0].start, 0)..).zip(rows) {
            if !(0..down.input as isize).contains(&y) || columns.is_empty() {
                row.fill(0.0);
                continue;
            }
            let first = y as usize * across.input + columns.start;
            let source = &source[first * pitch..][..columns.len() * pitch];
            let (left, row) = row.split_at_mut(before * channels);
            let (row, right) = row.split_at_mut(columns.len() * channels);
            left.fill(0.0);
            right.fill(0.0);
            match input.gates {
                Some(gates) => isa.vectorised(
                    #[inline(always)]
                    || gate(source, &gates[image * pitch..][..pitch], row),
                ),
                None if channels == pitch => row.copy_from_slice(source),
                None => {
                    (row.chunks_mut(channels).zip(source.chunks(pitch))).for_each(|(to, from)| {
                        to.copy_from_slice(&from[group * channels..][..channels]);
                    });
                }
            }
        }
    }
}

#[inline(always)]
fn gate(pixels: &[f32], gates: &[f32], products: &mut [f32]) {
    for (products, pixel) in products.chunks_mut(gates.len()).zip(pixels.chunks(gates.len())) {
        for ((product, value), gate) in products.iter_mut().zip(pixel).zip(gates) {
            *product = value * gate;
        }
    }
}

impl Method for Packed {
    fn stage(&self, mut task: Task) {
        let (design, block, input) = (&self.design, task.block, task.input);
        let ([down, across], [row_pitch, pitch]) = (design.axes, design.pitches());
        let ([rows, columns], channels) =
            (design.patch(block.size()), design.shape.group_channels());
        let scratch = std::mem::take(&mut task.scratch).as_flattened_mut();
        task.offsets[0].clear();
        for (index, image) in block.images.clone().enumerate() {
            let first = if self.is_copied(input) {
                let len = rows * columns * channels;
                self.copy(&task, image, &mut scratch[index * len..][..len]);
                index * len
            } else {
                let [top, left] = [0, 1].map(|at| block.pixels[at].start * design.axes[at].stride);
                let corner = top * row_pitch + left * pitch + task.group * channels;
                image * input.shape.image_values() + corner
            };
            for y in 0..block.pixels[0].len() {
                let first = first + y * down.stride * row_pitch;
                let corners = (0..block.pixels[1].len()).map(|x| first + x * across.stride * pitch);
                task.offsets[0].extend(corners);
            }
        }
    }

    fn compute(&self, task: Task, mut destination: Destination, _: &mut Upcoming) -> bool {
        let (shape, filters) = (&self.design.shape, destination.filters());
        let (copy, sums) = task.scratch.split_at_mut(self.design.parts(task.block.size())[0]);
        let values =
            if self.is_copied(task.input) { copy.as_flattened() } else { task.input.values };
        let windows =
            Windows { values, corners: &task.offsets[0], runs: &self.runs, run_len: self.run_len };
        let earlier = task.group * shape.group_filters().div_ceil(LANES)
            + filters.start % shape.group_filters() / LANES;
        let weights = &self.weights.as_chunks().0[earlier * shape.depth()..];
        weigh_windows(
            task.isa,
            windows,
            weights,
            sums,
            destination.images(0..task.block.images.len()),
        );
        true
    }

    /// It streams through both tensors, which the hardware sees by itself.
    fn fetches_ahead(&self) -> bool {
        false
    }
}
