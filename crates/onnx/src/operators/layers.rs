//! Products, norms and attention.

use arrays::{Binary, Element, Unary, Value};

use super::indexing::{counting, padded};
use super::shapes::repeated;
use crate::call::{Call, sizes};
use crate::error::{Outcome, require};

pub(super) fn matmul(call: &mut Call) -> Outcome<Value> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    Ok(call.matmul(&a, &b)?)
}

fn scaled(call: &mut Call, x: Value, factor: f32) -> Outcome<Value> {
    Ok(if factor == 1.0 { x } else { call.with_number(Binary::Multiply, &x, factor.into())? })
}

pub(super) fn gemm(call: &mut Call) -> Outcome<Value> {
    let [a, b] = [(0, "transA"), (1, "transB")].map(|(at, flag)| {
        let factor = call.input(at)?;
        let last = factor.axis(-1)?;
        Outcome::Ok(factor.swapped(last.saturating_sub(call.flag(flag).into()), last)?)
    });
    let (product, [alpha, beta]) =
        (call.matmul(&a?, &b?)?, ["alpha", "beta"].map(|name| call.float(name, 1.0)));
    let product = scaled(call, product, alpha)?;
    let Some(bias) = call.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = scaled(call, bias, beta)?;
    Ok(call.binary(Binary::Add, &product, &bias)?)
}

pub(super) fn dropout(call: &mut Call) -> Outcome<Vec<Value>> {
    let is_training = call.number(2)?.is_some_and(|it| it != 0.0);
    require!(!is_training || call.number(1)? == Some(0.0), "training is not supported");
    let x = call.input(0)?;
    let is_kept = call.scalar(1.0, Element::Bool)?.broadcast(&x.shape())?;
    Ok(vec![x, is_kept])
}

/// `1 / sqrt(variance + epsilon)`, times a `numerator`.
fn over_the_spread(call: &mut Call, numerator: &Value, variance: &Value) -> Outcome<Value> {
    let epsilon = call.float("epsilon", 1e-5);
    let raised = call.with_number(Binary::Add, variance, epsilon.into())?;
    let spread = call.unary(Unary::Sqrt, &raised)?;
    Ok(call.binary(Binary::Divide, numerator, &spread)?)
}

pub(super) fn batch_norm(call: &mut Call) -> Outcome<Value> {
    require!(!call.flag("training_mode"), "training is not supported");
    let x = call.input(0)?;
    let [gains, biases, means, variances] = [1, 2, 3, 4].map(|at| {
        let own = call.input(at)?;
        Outcome::Ok(
            call.reshape(&own, &[vec![own.len()], vec![1; x.rank().saturating_sub(2)]].concat())?,
        )
    });
    let factors = over_the_spread(call, &gains?, &variances?)?;
    let centres = call.binary(Binary::Multiply, &means?, &factors)?;
    let shifts = call.binary(Binary::Subtract, &biases?, &centres)?;
    let scaled = call.binary(Binary::Multiply, &x, &factors)?;
    Ok(call.binary(Binary::Add, &scaled, &shifts)?)
}

pub(super) fn layer_norm(call: &mut Call) -> Outcome<Vec<Value>> {
    let (x, gains, epsilon) = (call.input(0)?, call.input(1)?, call.float("epsilon", 1e-5));
    let (axis, shape) = (x.axis(call.integer("axis", -1))?, x.shape());
    call.span = shape[axis..].iter().product();
    let flat = [&shape[..axis], &[call.span]].concat();
    let rows = call.reshape(&x, &flat)?;
    let normed = call.layer_norm(&rows, epsilon)?;
    let normed = call.reshape(&normed, &shape)?;
    let scaled = call.binary(Binary::Multiply, &normed, &gains)?;
    let y = call
        .optional(2)
        .iter()
        .try_fold(scaled, |y, biases| call.binary(Binary::Add, &y, biases))?;
    if call.node.outputs.len() == 1 {
        return Ok(vec![y]);
    }
    let axes = Vec::from_iter(axis..x.rank());
    let mean = call.mean(&x, &axes)?;
    let deviations = call.binary(Binary::Subtract, &x, &mean)?;
    let squares = call.binary(Binary::Multiply, &deviations, &deviations)?;
    let (variance, one) = (call.mean(&squares, &axes)?, call.scalar(1.0, Element::Float)?);
    Ok(vec![y, mean, over_the_spread(call, &one, &variance)?])
}

/// As batch, head, position and depth.
fn heads(call: &mut Call, at: usize, count: &'static str) -> Outcome<Value> {
    let (x, count) = (call.input(at)?, sizes(&[call.integer(count, 0)])?[0]);
    match x.shape()[..] {
        [batch, positions, width] => {
            Ok(call.reshape(&x, &[batch, positions, count, width / count.max(1)])?.swapped(1, 2)?)
        }
        [_, _, _, _] => Ok(x),
        _ => Err("its inputs need three axes or four".into()),
    }
}

/// It is spelt out, and the passes fuse it as they do any exporter's.
pub(super) fn attention(call: &mut Call) -> Outcome<Value> {
    require!((4..7).all(|at| call.optional(at).is_none()), "a KV cache is not supported");
    _ = call.attribute("qk_matmul_output_mode");
    let queries = heads(call, 0, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|at| {
        let own = heads(call, at, "kv_num_heads")?;
        repeated(call, &own, 1, queries.shape()[1] / own.shape()[1].max(1), 2)
    });
    let scale = call.float("scale", (queries.shape()[3] as f32).sqrt().recip());
    let products = call.matmul(&queries, &keys?.swapped(2, 3)?)?;
    let (mut scores, cap) = (scaled(call, products, scale)?, call.float("softcap", 0.0));
    if cap != 0.0 {
        let shrunk = scaled(call, scores, cap.recip())?;
        let bounded = call.unary(Unary::Curve(arrays::Curve::Tanh), &shrunk)?;
        scores = scaled(call, bounded, cap)?;
    }
    let mask = mask(call, &scores.shape())?;
    let scores =
        mask.iter().try_fold(scores, |scores, mask| call.binary(Binary::Add, &scores, mask))?;
    let (weights, zero) = (call.softmax(&scores)?, call.scalar(0.0, Element::Float)?);
    // A query that sees nothing gives zeros.
    let is_number = call.binary(Binary::Equal, &weights, &weights)?;
    let is_nan = call.with_number(Binary::Equal, &is_number, 0.0)?;
    let weights = if mask.is_some() { call.choose(&is_nan, &zero, &weights)? } else { weights };
    let attended = call.matmul(&weights, &values?)?;
    match attended.shape()[..] {
        [batch, heads, rows, depth] if call.input(0)?.rank() == 3 => {
            Ok(call.reshape(&attended.swapped(1, 2)?, &[batch, rows, heads * depth])?)
        }
        _ => Ok(attended),
    }
}

/// What is added to scores of this `shape`.
fn mask(call: &mut Call, shape: &[usize]) -> Outcome<Option<Value>> {
    let [seen, hidden] = [0.0, f64::NEG_INFINITY].map(|number| call.scalar(number, Element::Float));
    let (seen, hidden, mut mask) = (seen?, hidden?, None);
    if let Some(given) = call.optional(3) {
        let given = if given.element() == Element::Bool {
            call.choose(&given, &seen, &hidden)?
        } else {
            given
        };
        let last = given.axis(-1)?;
        mask = Some(padded(
            call,
            &given,
            last,
            [0, shape[3].saturating_sub(given.shape()[last])],
            &hidden,
        )?);
    }
    if call.flag("is_causal") {
        let (rows, positions) = (counting(call, shape, 2)?, counting(call, shape, 3)?);
        let is_earlier = call.binary(Binary::LessOrEqual, &positions, &rows)?;
        mask = Some(call.choose(&is_earlier, mask.as_ref().unwrap_or(&seen), &hidden)?);
    }
    Ok(mask)
}
