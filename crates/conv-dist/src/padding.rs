//! The zeros around an image, by their number or by the output that they give.

use conv::{Geometry, Shape};

/// How an image is padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// So many rows and columns of zeros on both sides.
    Each([usize; 2]),
    /// As few as give an output for every `stride` pixels of the input. Where their number is odd, the
    /// last goes below or to the right, as in PyTorch and TensorFlow.
    Same,
}

impl Padding {
    /// As [`Shape::new`], with this for the geometry's padding. An odd last row or column of zeros
    /// becomes part of the input.
    pub fn shape(
        self,
        mut input: [usize; 4],
        filter: [usize; 4],
        mut geometry: Geometry,
    ) -> Result<Shape, conv::Error> {
        for axis in 0..2 {
            let (side, stride) = (input[2 + axis], geometry.stride[axis].max(1));
            let span = filter[2 + axis].saturating_sub(1).saturating_mul(geometry.dilation[axis]);
            let total = match self {
                Self::Each(zeros) => zeros[axis].saturating_mul(2),
                Self::Same if side == 0 => 0,
                Self::Same => span.saturating_sub((side - 1) % stride),
            };
            geometry.padding[axis] = total / 2;
            input[2 + axis] += total % 2;
        }
        Shape::new(input, filter, geometry)
    }
}
