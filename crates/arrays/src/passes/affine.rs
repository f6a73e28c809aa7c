//! Folds products and sums with constants into the layer or the norm before them. That takes care of
//! biases, batch norms and layer scales.

use graph::array::{ArrayView, Function, Step};

use crate::error::Result;
use crate::trace::{Kind, Node};
use crate::{Binary, Trace, Value};

pub(super) fn fold(trace: &mut Trace, readers: &[usize]) -> Result<()> {
    for id in (0..readers.len()).filter(|&id| readers[id] > 0) {
        let Node { kind: Kind::Array(Function::Map(steps)), inputs, .. } = &trace.nodes[id] else {
            continue;
        };
        if let ([Step::Floats(function)], [x, constant]) = (&steps[..], &inputs[..])
            && matches!(
                function,
                Binary::Add | Binary::Subtract | Binary::Multiply | Binary::Divide
            )
            && trace.is_constant(constant)
            && readers.get(x.node) == Some(&1)
            && let Some(maker) = trace.maker(x)
            && let Some(folded) = trace.folded(maker.clone(), *function, constant.clone())?
        {
            trace.nodes[id] = folded;
        }
    }
    Ok(())
}

impl Trace {
    fn folded(
        &mut self,
        mut node: Node,
        function: Binary,
        constant: Value,
    ) -> Result<Option<Node>> {
        let axis = match node.kind {
            Kind::Convolution(..) => 1,
            Kind::Linear(_) | Kind::Array(Function::LayerNorm(_)) => node.shape.len() - 1,
            _ => return Ok(None),
        };
        let axes = constant.view.axes();
        if axes.iter().enumerate().any(|(at, &(_, stride))| at != axis && stride != 0) {
            return Ok(None);
        }
        let for_each_output =
            Value { view: ArrayView::new([axes[axis]], constant.view.offset()), ..constant };
        let scales = matches!(function, Binary::Multiply | Binary::Divide);
        let (Kind::Linear(layer) | Kind::Convolution(layer, ..)) = &mut node.kind else {
            for at in if scales { 1..3 } else { 2..3 } {
                node.inputs[at] = self.binary(function, &node.inputs[at], &for_each_output)?;
            }
            return Ok(Some(node));
        };
        let numbers = self.read(&for_each_output)?;
        let change = |values: &mut [f32]| {
            for (value, number) in values.iter_mut().zip(&numbers) {
                match function {
                    Binary::Add => *value += number,
                    Binary::Subtract => *value -= number,
                    Binary::Multiply => *value *= number,
                    _ => *value /= number,
                }
            }
        };
        if scales {
            layer.factors.resize(numbers.len(), 1.0);
            change(&mut layer.factors);
        } else {
            layer.bias.resize(numbers.len(), 0.0);
        }
        change(&mut layer.bias);
        Ok(Some(node))
    }
}
