//! Finds the functions that exporters spell out in small steps.

use std::f32::consts::FRAC_1_SQRT_2;

use graph::array::{Function, Step};

use crate::error::Result;
use crate::trace::{Kind, Node};
use crate::{Binary, Curve, Trace, Unary, Value};

/// What turns a classifier's logits into probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Squashing {
    /// Of all together.
    Softmax,
    /// Of each by itself.
    Sigmoid,
}

pub(super) fn fuse(trace: &mut Trace) -> Result<()> {
    for id in 0..trace.nodes.len() {
        let node = &trace.nodes[id];
        let fused = if let Some((function, x)) = trace.activation(node) {
            (Function::Map(vec![Step::Unary(function)]), vec![x])
        } else if let Some((x, epsilon)) = trace.normalised(node) {
            (Function::LayerNorm(epsilon), trace.layer_norm_operands(&x)?)
        } else if let Some(attention) = trace.attention(node) {
            attention
        } else {
            continue;
        };
        (trace.nodes[id].kind, trace.nodes[id].inputs) = (Kind::Array(fused.0), fused.1);
    }
    Ok(())
}

/// A constant may have been rounded to f16.
fn is_near(number: f32, expected: f32) -> bool {
    (number / expected - 1.0).abs() < 5e-4
}

impl Trace {
    /// The logits, if `scores` are made of them by a last step.
    pub fn unsquashed(&self, scores: &Value) -> Option<(Value, Squashing)> {
        let node = self.is_whole(scores).then(|| &self.nodes[scores.node])?;
        match node.as_function(&Function::Softmax) {
            Some(logits) if node.shape.last() == scores.shape().last() => {
                Some((logits[0].clone(), Squashing::Softmax))
            }
            _ => Some((node.as_unary(Unary::Curve(Curve::Sigmoid))?.clone(), Squashing::Sigmoid)),
        }
    }

    /// The input of the last layer with weights, if only constants are added to its result.
    pub fn before_last_layer(&self, logits: &Value) -> Option<Value> {
        let mut node = &self.nodes[logits.node];
        while let Some([x, _]) = node.as_binary(Binary::Add).filter(|it| self.is_constant(it[1])) {
            node = &self.nodes[x.node];
        }
        let is_layer = matches!(node.kind, Kind::Linear(_) | Kind::Convolution(..));
        (is_layer && node.len() == logits.len()).then(|| node.inputs[0].clone())
    }

    /// What it is a multiple of, and the factor.
    fn unscaled(&self, value: &Value) -> (Value, f32) {
        let (mut value, mut factor) = (value, 1.0);
        while let Some((inner, own)) = self.maker(value).and_then(|node| self.multiple(node)) {
            (value, factor) = (inner, factor * own);
        }
        (value.clone(), factor)
    }

    fn multiple<'a>(&self, node: &'a Node) -> Option<(&'a Value, f32)> {
        match (node.as_binary(Binary::Multiply), node.as_binary(Binary::Divide)) {
            (Some([x, factor]), _) => Some((x, self.repeated(factor)?)),
            (_, Some([x, divisor])) => Some((x, self.repeated(divisor)?.recip())),
            _ => None,
        }
    }

    /// `x` times a gate of it, with any numbers anywhere in the product.
    fn activation(&self, node: &Node) -> Option<(Unary, Value)> {
        let (product, outer) = match self.multiple(node) {
            Some((product, factor)) => (self.maker(product)?, factor),
            None => (node, 1.0),
        };
        let [a, b] = product.as_binary(Binary::Multiply)?;
        [[a, b], [b, a]].into_iter().find_map(|[own, gate]| {
            let (gate, of_gate) = self.unscaled(gate);
            let (function, x, needed) = self.gate(self.maker(&gate)?)?;
            let ((own, of_own), (base, of_base)) = (self.unscaled(own), self.unscaled(&x));
            (own == base && is_near(outer * of_gate * of_own / of_base, needed))
                .then_some((function, x))
        })
    }

    /// The activation that it is the gate of, its input, and the factor that the product needs.
    fn gate(&self, node: &Node) -> Option<(Unary, Value, f32)> {
        if let Kind::Array(Function::Map(steps)) = &node.kind
            && let [Step::Unary(function)] = steps[..]
        {
            let activation = match function {
                Unary::Curve(Curve::Sigmoid) => Unary::Curve(Curve::Silu),
                Unary::Curve(Curve::HardSigmoid(line)) => Unary::Curve(Curve::HardSwish(line)),
                _ => return None,
            };
            return Some((activation, node.inputs[0].clone(), 1.0));
        }
        let [erf, one] = node.as_binary(Binary::Add)?;
        let (x, factor) =
            self.multiple(self.maker(self.maker(erf)?.as_unary(Unary::Curve(Curve::Erf))?)?)?;
        (self.repeated(one)? == 1.0 && is_near(factor, FRAC_1_SQRT_2))
            .then(|| (Unary::Curve(Curve::Gelu), x.clone(), 0.5))
    }

    /// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)`, along the last axis.
    fn normalised(&self, node: &Node) -> Option<(Value, f32)> {
        let [deviations, spread] = node.as_binary(Binary::Divide)?;
        let [x, mean] = self.maker(deviations)?.as_binary(Binary::Subtract)?;
        let raised = self.for_each_row(spread)?.as_unary(Unary::Sqrt)?;
        let [variance, epsilon] = self.maker(raised)?.as_binary(Binary::Add)?;
        let [a, b] =
            self.maker(self.averaged(self.maker(variance)?)?)?.as_binary(Binary::Multiply)?;
        let is_norm = self.averaged(self.for_each_row(mean)?)? == x && [a, b] == [deviations; 2];
        is_norm.then_some((x.clone(), self.repeated(epsilon)?))
    }

    /// The node with one value for each row, which `value` repeats along that.
    fn for_each_row(&self, value: &Value) -> Option<&Node> {
        let last = value.rank().checked_sub(1).filter(|&last| value.view.axes()[last].1 == 0)?;
        self.maker(&value.sliced(last, 0, 1, 1).ok()?)
    }

    /// What it is the mean of, along the last axis.
    fn averaged<'a>(&'a self, node: &'a Node) -> Option<&'a Value> {
        let [sums, count] = node.as_binary(Binary::Divide)?;
        let sums = self.is_whole(sums).then(|| &self.nodes[sums.node])?;
        let x = sums.as_function(&Function::FoldLast(Step::Floats(Binary::Add)))?.first()?;
        (self.repeated(count)? == *x.shape().last()? as f32).then_some(x)
    }

    /// `softmax(queries · keys + mask) · values`, with any scales.
    fn attention(&self, node: &Node) -> Option<(Function, Vec<Value>)> {
        let [weights, values] = node.as_function(&Function::Product)? else { return None };
        let kept = self.maker(weights).and_then(|node| self.without_nan(node));
        let scores =
            self.maker(kept.unwrap_or(weights))?.as_function(&Function::Softmax)?.first()?;
        let masked = self.maker(scores).and_then(|node| node.as_binary(Binary::Add));
        let ways = masked.into_iter().flat_map(|[a, b]| [(a, Some(b)), (b, Some(a))]);
        ways.chain([(scores, None)]).find_map(|(scores, mask)| {
            let (product, scale) = self.unscaled(scores);
            let [queries, keys] = self.maker(&product)?.as_function(&Function::Product)? else {
                return None;
            };
            let [(queries, of_queries), (keys, of_keys)] =
                [queries, keys].map(|it| self.unscaled(it));
            let function = Function::Attention {
                scale: scale * of_queries * of_keys,
                drops_nan: kept.is_some(),
            };
            Some((
                function,
                [queries, keys, values.clone()].into_iter().chain(mask.cloned()).collect(),
            ))
        })
    }

    /// `x`, if it is `where(x != x, 0, x)`.
    fn without_nan<'a>(&self, node: &'a Node) -> Option<&'a Value> {
        let [is_nan, zero, x] = node.as_step(Step::Choose)? else { return None };
        let [is_number, no] = self.maker(is_nan)?.as_step(Step::Integers(Binary::Equal))? else {
            return None;
        };
        let compares_x = self.maker(is_number)?.as_binary(Binary::Equal)? == [x, x];
        (compares_x && self.repeated(no)?.to_bits() == 0 && self.repeated(zero)? == 0.0)
            .then_some(x)
    }
}
