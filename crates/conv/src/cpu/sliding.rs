//! The depthwise algorithm for images with their channels last, which reads them where they lie.

use cpu_kernels::Floats;
use cpu_kernels::convolution::{LANES, Slide, Upcoming, slide_filters};
use sched::Pool;

use super::blocks::BlockSize;
use super::cost::{Estimate, Machine};
use super::method::{Design, Method, Panels, Task};
use super::output::Destination;
use super::{Algorithm, depthwise};
use crate::{Axis, Error, Layer, Shape};

/// In channels. Shorter runs of each pixel would waste the lines that the hardware fetches after them.
const WIDEST_PANEL: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sliding(Shape);

fn slides(shape: &Shape) -> [Slide; 2] {
    shape.axes().map(|Axis { input, taps, stride, padding, .. }| Slide {
        len: input,
        taps,
        stride,
        padding,
    })
}

pub(super) fn design(shape: &Shape) -> Option<Sliding> {
    let is_dense = shape.axes().iter().all(|axis| axis.dilation == 1);
    (shape.is_depthwise() && is_dense && slides(shape)[1].is_compiled()).then_some(Sliding(*shape))
}

impl Design for Sliding {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Depthwise
    }

    fn axes(&self) -> [Axis; 2] {
        self.0.axes()
    }

    fn steps(&self) -> [usize; 2] {
        [1, self.0.output().width]
    }

    fn filters(&self) -> Panels {
        let filters = self.0.groups();
        let len = filters.div_ceil(filters.div_ceil(WIDEST_PANEL)).next_multiple_of(LANES);
        Panels { filters, group_len: len, channels: len, len }
    }

    fn scratch_len(&self, _: BlockSize) -> usize {
        0
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate {
        let ([down, across], vectors) = (self.0.axes(), (self.filters().len / LANES) as f64);
        let (rows, written) = (down.reach(block.pixels[0]), block.volume() as f64);
        let read = (block.images * rows * across.input) as f64;
        // A column of the block should stay in the first cache while all its channels are computed.
        let crowding = machine.past_first_cache(rows * 24 * LANES);
        let arithmetic = machine.arithmetic(1.3 * written * (self.0.depth() + 4) as f64);
        Estimate {
            stage: 0.0,
            compute: vectors * (arithmetic * crowding + machine.copies(2.0 * read)),
        }
    }

    fn prepare(
        &self,
        layer: &Layer,
        _: BlockSize,
        machine: &Machine,
        _: &mut Pool,
    ) -> Result<Box<dyn Method>, Error> {
        Ok(Box::new(Packed { shape: self.0, weights: depthwise::weights(layer, machine)? }))
    }
}

#[derive(Debug)]
struct Packed {
    shape: Shape,
    weights: Floats,
}

impl Method for Packed {
    fn stage(&self, _: Task) {}

    fn compute(&self, task: Task, mut destination: Destination, _: &mut Upcoming) -> bool {
        let (Task { isa, block, input, .. }, first) = (task, destination.filters().start);
        let weights = &self.weights.as_chunks().0[first / LANES * self.shape.depth()..];
        for (index, image) in block.images.clone().enumerate() {
            let image = (&input.image(image)[first..], slides(&self.shape));
            slide_filters(
                isa,
                image,
                weights,
                block.pixels[0].clone(),
                destination.images(index..index + 1),
            );
        }
        true
    }

    fn fetches_ahead(&self) -> bool {
        false
    }
}
