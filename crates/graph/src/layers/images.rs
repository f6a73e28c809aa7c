//! Convolution and pooling. Each row of their tensors is one image, in CHW order.

use conv::{Geometry, Pooling, Shape, TensorShape};

use super::expect_count;
use crate::op::{Convolution, Epilogue, Op};
use crate::{Error, Graph, Parameter, Rows, Tensor};

impl Graph {
    /// Like [`Graph::input`], for images of these channels, height and width.
    pub fn input_images(&mut self, rows: Rows, image: [usize; 3]) -> Tensor<f32> {
        self.input_of(rows, image)
    }

    /// As PyTorch's `conv2d`, with `filters` of so many `taps` down and across. They have a row for
    /// each filter.
    pub fn convolve(
        &mut self,
        images: Tensor<f32>,
        filters: Parameter,
        taps: [usize; 2],
        geometry: Geometry,
    ) -> Result<Tensor<f32>, Error> {
        let input = self.nodes[images.node].shape;
        let filter = [filters.rows(), input.channels / geometry.groups.max(1), taps[0], taps[1]];
        let shape = Shape::new(input, filter, geometry)?;
        expect_count("convolve", "weights in a filter", filters.columns(), shape.depth())?;
        let op = Op::Convolution(Convolution {
            shape,
            filters,
            epilogue: Epilogue::default(),
            is_gated: false,
        });
        Ok(self.push_images(op, images, shape.output()))
    }

    /// The largest value in each window.
    pub fn max_pool(
        &mut self,
        images: Tensor<f32>,
        pooling: Pooling,
    ) -> Result<Tensor<f32>, Error> {
        let output = pooling.output(self.nodes[images.node].shape)?;
        Ok(self.push_images(Op::MaxPool(pooling), images, output))
    }

    /// The mean of each channel, as a matrix or an image of one pixel.
    pub fn global_average_pool(&mut self, images: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        let input = self.nodes[images.node].shape;
        input.check("input")?;
        let output = TensorShape { height: 1, width: 1, ..input };
        Ok(self.push_images(Op::GlobalAveragePool, images, output))
    }

    fn push_images(&mut self, op: Op, input: Tensor<f32>, output: TensorShape) -> Tensor<f32> {
        let TensorShape { channels, height, width, .. } = output;
        self.push(op, vec![input.node], input.rows(), [channels, height, width])
    }
}
