//! Weights that stay in their file until a network is loaded.

use std::ops::Range;
use std::sync::Arc;

use graph::{BoxedError, Parameter, Storage};
use pretrained::Tensor;

struct Stored(Tensor);

impl Storage for Stored {
    fn read(&self, _: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        Ok(self.0.read(0, values, &mut Vec::new())?)
    }
}

/// As one row.
pub(super) fn parameter(name: &str, tensor: Tensor) -> Parameter {
    Parameter::new(name, [1, tensor.shape().iter().product()], Arc::new(Stored(tensor)))
}
