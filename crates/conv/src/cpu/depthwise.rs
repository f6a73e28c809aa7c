//! The depthwise algorithm: lanes span 16 channels, so narrow images and strides cost nothing more.

use cpu_kernels::Floats;
use cpu_kernels::convolution::{LANES, Lanes, Offsets, Span, Upcoming, weigh_pixels};
use sched::Pool;

use super::blocks::BlockSize;
use super::cost::{Estimate, Machine, runs};
use super::method::{Design, Method, Panels, Task};
use super::output::Destination;
use super::{Algorithm, room_for_filters};
use crate::{Axis, Error, Layer, Shape};

#[derive(Clone, Copy, Debug)]
pub(super) struct Depthwise(Shape);

pub(super) fn design(shape: &Shape) -> Option<Depthwise> {
    let is_dense = !shape.axes().iter().any(|axis| axis.is_sparse());
    (shape.is_depthwise() && is_dense).then_some(Depthwise(*shape))
}

/// For each 16 channels, a vector for each tap.
pub(super) fn weights(layer: &Layer, machine: &Machine) -> Result<Floats, Error> {
    let (channels, depth) = (layer.shape().groups(), layer.shape().depth());
    let mut weights = room_for_filters(channels.next_multiple_of(LANES) * depth, machine.options)?;
    for channel in 0..channels {
        let taps: &mut [Lanes] = &mut weights.as_chunks_mut().0[channel / LANES * depth..];
        for (tap, &weight) in taps.iter_mut().zip(layer.filter(channel)) {
            tap[channel % LANES] = weight;
        }
    }
    Ok(weights)
}

impl Depthwise {
    /// The rows and the columns of padded input that a block reads.
    fn patch(&self, block: BlockSize) -> [usize; 2] {
        [0, 1].map(|axis| self.0.axes()[axis].reach(block.pixels[axis]))
    }

    /// The vectors of the scratch's parts: the images' patches, the sums as pixels, and as planes.
    fn parts(&self, block: BlockSize) -> [usize; 3] {
        let [rows, columns] = self.patch(block);
        let patches = rows.saturating_mul(columns).saturating_mul(block.images);
        let sums = block.volume().next_multiple_of(LANES);
        [patches.saturating_add(LANES), sums, sums]
    }
}

impl Design for Depthwise {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Depthwise
    }

    fn axes(&self) -> [Axis; 2] {
        self.0.axes()
    }

    fn steps(&self) -> [usize; 2] {
        [1, LANES]
    }

    fn filters(&self) -> Panels {
        Panels { filters: self.0.groups(), group_len: LANES, channels: LANES, len: LANES }
    }

    fn scratch_len(&self, block: BlockSize) -> usize {
        self.parts(block).into_iter().fold(0, usize::saturating_add).saturating_mul(LANES)
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate {
        let ([rows, columns], images) = (self.patch(block), block.images as f64);
        let (read, written) = (images * rows as f64 * columns as f64, block.volume() as f64);
        let arithmetic = machine.arithmetic(1.3 * written * (self.0.depth() + 2) as f64);
        let (runs, len) = runs(rows, columns, self.0.input().width);
        let traffic = machine.traffic(2.0 * read + 4.0 * written, self.scratch_len(block) as f64);
        let stage = machine.transposes(read)
            + 60.0 * images * rows as f64
            + machine.tensor_runs(images * runs * LANES as f64, len);
        Estimate {
            stage,
            compute: arithmetic
                + machine.transposes(written)
                + machine.copies(1.5 * written)
                + traffic,
        }
    }

    fn prepare(
        &self,
        layer: &Layer,
        block: BlockSize,
        machine: &Machine,
        _: &mut Pool,
    ) -> Result<Box<dyn Method>, Error> {
        let ([down, across], depth) = (self.0.axes(), self.0.depth());
        let weights = weights(layer, machine)?;
        let row_pitch = self.patch(block)[1];
        let offset = |tap| {
            tap / across.taps * down.dilation * row_pitch + tap % across.taps * across.dilation
        };
        let offsets = (0..depth).map(offset).collect();
        Ok(Box::new(Packed { design: *self, largest: block, offsets, weights }))
    }
}

#[derive(Debug)]
struct Packed {
    design: Depthwise,
    largest: BlockSize,
    offsets: Offsets,
    weights: Floats,
}

impl Method for Packed {
    fn stage(&self, Task { isa, block, group, input, scratch, .. }: Task) {
        let axes = self.design.0.axes();
        let patch = [self.design.patch(block.size())[0], self.design.patch(self.largest)[1]];
        let window = [0, 1].map(|at| Span {
            first: axes[at].position(block.pixels[at].start, 0),
            step: 1,
            len: patch[at],
        });
        let channels = self.design.filters().panel(group, 0);
        for (index, image) in block.images.clone().enumerate() {
            let target = &mut scratch[index * patch[0] * patch[1]..];
            input.gather(isa, (image, channels.clone()), window, target);
        }
    }

    fn compute(&self, task: Task, mut destination: Destination, upcoming: &mut Upcoming) -> bool {
        let Task { isa, block, group, scratch, .. } = task;
        destination.announce(upcoming);
        let (shape, size) = (&self.design.0, block.size());
        let [patches, sums, _] = self.design.parts(self.largest);
        let (patches, rest) = scratch.split_at_mut(patches);
        let (pixels, planes) = rest.split_at_mut(sums);

        let weights = &self.weights.as_chunks().0[group * shape.depth()..][..shape.depth()];
        let patch = [self.design.patch(size)[0], self.design.patch(self.largest)[1]];
        let steps = [shape.axes()[0].stride * patch[1], shape.axes()[1].stride];
        let (image_pitch, width) = (size.pixels[0] * size.pixels[1], size.pixels[1]);
        for (index, sums) in pixels[..size.volume()].chunks_exact_mut(image_pitch).enumerate() {
            let patch = &patches[index * patch[0] * patch[1]..];
            weigh_pixels(isa, (weights, &self.offsets), (patch, steps), (sums, width), upcoming);
            upcoming.clear();
        }
        let len = size.volume().next_multiple_of(LANES);
        destination.write_lanes(isa, 0, &pixels[..len], &mut planes[..len]);
        true
    }
}
