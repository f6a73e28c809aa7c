//! What a device must do to run convolutions and image networks.

use crate::{Error, Layer, Pooling, TensorShape};

/// One device.
///
/// Tensors stay on the device, in a layout of its own; host memory is always NCHW. Operations take
/// effect in the order of the calls, but may only be queued. The calls that fill host memory wait,
/// and may report the failure of an earlier operation. Tensors and plans belong to the backend that
/// made them.
///
/// Every operation overwrites all of its output, and refuses tensors of the wrong shape.
pub trait Backend: Send {
    /// A batch of images on the device.
    type Tensor: Send;
    /// A layer whose algorithm is chosen, and whose weights are on the device.
    type Plan: Send;

    /// The device's name, for people.
    fn name(&self) -> String;

    /// Room for a tensor. What it holds at first is not specified.
    fn allocate(&mut self, shape: TensorShape) -> Result<Self::Tensor, Error>;

    /// Copies `values` to the device.
    fn upload(&mut self, values: &[f32], tensor: &mut Self::Tensor) -> Result<(), Error>;

    /// Copies `tensor` to the host.
    fn download(&mut self, tensor: &Self::Tensor, values: &mut [f32]) -> Result<(), Error>;

    /// Prepares a layer. The plan runs a batch of any size, and is tuned for that of the layer.
    fn plan(&mut self, layer: &Layer) -> Result<Self::Plan, Error>;

    /// How the plan computes, for people.
    fn describe(&self, plan: &Self::Plan) -> String;

    /// Computes `activation(convolution(input) + bias + residual)`.
    fn convolve(
        &mut self,
        plan: &Self::Plan,
        input: &Self::Tensor,
        residual: Option<&Self::Tensor>,
        output: &mut Self::Tensor,
    ) -> Result<(), Error>;

    /// Like [`Backend::convolve`], on any number of images in host memory. A backend saves the
    /// copies, or overlaps them with its work.
    fn convolve_host(
        &mut self,
        plan: &Self::Plan,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error>;

    /// The largest value in each window, or NaN if it holds one. The padding takes no part.
    fn max_pool(
        &mut self,
        pooling: &Pooling,
        input: &Self::Tensor,
        output: &mut Self::Tensor,
    ) -> Result<(), Error>;

    /// The mean of each channel of each image, as an image of one pixel.
    fn global_average_pool(
        &mut self,
        input: &Self::Tensor,
        output: &mut Self::Tensor,
    ) -> Result<(), Error>;
}
