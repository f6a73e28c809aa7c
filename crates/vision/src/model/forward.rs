//! A ResNet's forward pass.

use conv::Activation;
use graph::{Error, Graph, Parameter, Tensor};

use super::{Layers, Unit};

impl Layers {
    /// Returns the pooled features, and the logits.
    pub fn forward(
        &self,
        graph: &mut Graph,
        images: Tensor<f32>,
    ) -> Result<[Tensor<f32>; 2], Error> {
        let stem = chain(graph, &self.stem, images, None)?;
        let mut x = graph.max_pool(stem, self.pooling)?;
        for block in &self.blocks {
            let shortcut = chain(graph, &block.shortcut, x, None)?;
            x = chain(graph, &block.units, x, Some(shortcut))?;
        }
        let features = graph.global_average_pool(x)?;
        Ok([features, unit(graph, &self.classifier, features, None)?])
    }
}

/// The `residual` joins the last unit.
fn chain(
    graph: &mut Graph,
    units: &[Unit],
    input: Tensor<f32>,
    residual: Option<Tensor<f32>>,
) -> Result<Tensor<f32>, Error> {
    let Some((last, others)) = units.split_last() else { return Ok(input) };
    let x = others.iter().try_fold(input, |x, other| unit(graph, other, x, None))?;
    unit(graph, last, x, residual)
}

fn unit(
    graph: &mut Graph,
    Unit { name, shape, filters, bias, activation }: &Unit,
    input: Tensor<f32>,
    residual: Option<Tensor<f32>>,
) -> Result<Tensor<f32>, Error> {
    let [count, _, rows, columns] = shape.filter();
    let filters = Parameter::new(name, [count, shape.depth()], filters.clone());
    let sums = graph.convolve(input, filters, [rows, columns], shape.geometry())?;
    let x = graph.add_bias(sums, Parameter::vector("bias", bias.clone()))?;
    let x = residual.map_or(Ok(x), |residual| graph.add(x, residual))?;
    Ok(if *activation == Activation::Relu { graph.relu(x) } else { x })
}
