//! The input tensor, as the algorithms read it.

use std::ops::Range;

use cpu_kernels::Isa;
use cpu_kernels::convolution::{Lanes, Pixels, Planes, Span, Upcoming, copy_pixels, gather_pixels};

use super::Layout;
use super::blocks::Block;
use crate::{Axis, TensorShape};

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub values: &'a [f32],
    pub shape: TensorShape,
    pub layout: Layout,
    /// For each channel of each image, a factor.
    pub gates: Option<&'a [f32]>,
}

impl<'a> Input<'a> {
    /// With all that follows.
    pub fn image(self, image: usize) -> &'a [f32] {
        &self.values[image * self.shape.image_values()..]
    }

    pub fn planes(self, image: usize, channels: Range<usize>, extent: [usize; 2]) -> Planes<'a> {
        let values = &self.image(image)[channels.start * extent[0] * extent[1]..];
        Planes { values, count: channels.len(), extent }
    }

    /// Copies a `window` of up to 16 `channels`, each to a lane.
    pub fn gather(
        self,
        isa: Isa,
        (image, channels): (usize, Range<usize>),
        window: [Span; 2],
        target: &mut [Lanes],
    ) {
        let extent = [self.shape.height, self.shape.width];
        match self.layout {
            Layout::ChannelsFirst => {
                gather_pixels(isa, self.planes(image, channels, extent), window, target);
            }
            Layout::ChannelsLast => {
                let (values, pitch) = (&self.image(image)[channels.start..], self.shape.channels);
                let pixels = Pixels { values, channels: channels.len(), pitch, extent };
                copy_pixels(isa, pixels, window, target);
            }
        }
    }

    /// Adds what `block` reads of these channels.
    pub fn announce(
        self,
        axes: [Axis; 2],
        block: &Block,
        channels: Range<usize>,
        to: &mut Upcoming,
    ) {
        let pixels = [0, 1].map(|at| axes[at].pixels_read(&block.pixels[at]));
        let [height, width] = axes.map(|axis| axis.input);
        let shape = TensorShape { height, width, ..self.shape };
        let read = Block { images: block.images.clone(), pixels };
        read.announce(self.values.as_ptr(), (shape, self.layout), channels, to);
    }
}
