//! A ResNet's forward pass.

use arrays::{Binary, Curve, Element, Error, Trace, Unary, Value};
use conv::Activation;

use super::layers::{Layers, Unit};

impl Layers {
    /// Returns the logits, and the pooled features.
    pub fn forward(&self, trace: &mut Trace, image: &Value) -> Result<[Value; 2], Error> {
        let stem = chain(trace, &self.stem, image, None)?;
        let mut x = trace.max_pool(&stem, self.pooling)?;
        for block in &self.blocks {
            let shortcut = chain(trace, &block.shortcut, &x, None)?;
            x = chain(trace, &block.units, &x, Some(&shortcut))?;
        }
        let features = trace.mean(&x, &[2, 3])?;
        Ok([unit(trace, &self.classifier, &features, None)?, features])
    }
}

/// The `residual` joins the last unit.
fn chain(
    trace: &mut Trace,
    units: &[Unit],
    input: &Value,
    residual: Option<&Value>,
) -> Result<Value, Error> {
    let Some((last, others)) = units.split_last() else { return Ok(input.clone()) };
    let x = others.iter().try_fold(input.clone(), |x, other| unit(trace, other, &x, None))?;
    unit(trace, last, &x, residual)
}

fn unit(
    trace: &mut Trace,
    unit: &Unit,
    input: &Value,
    residual: Option<&Value>,
) -> Result<Value, Error> {
    let filters = trace.constant(&unit.shape.filter(), Element::Float, unit.filters.clone())?;
    let mut x = trace.convolve(input, &filters, unit.shape.geometry())?;
    for (function, numbers) in [(Binary::Multiply, &unit.factors), (Binary::Add, &unit.bias)] {
        let for_each_channel = trace.floats(&[numbers.len(), 1, 1], numbers.clone())?;
        x = trace.binary(function, &x, &for_each_channel)?;
    }
    x = residual.into_iter().try_fold(x, |x, residual| trace.binary(Binary::Add, &x, residual))?;
    match unit.activation {
        Activation::Relu => trace.unary(Unary::Curve(Curve::RELU), &x),
        _ => Ok(x),
    }
}
