//! Each value of the result comes from the values in its own place.

use arrays::{Binary, Curve, Element, Unary, Value};

use crate::call::Call;
use crate::error::Outcome;
use crate::tensors::DataType;

pub(super) fn unary(call: &mut Call, function: Unary) -> Outcome<Value> {
    let x = call.input(0)?;
    Ok(call.unary(function, &x)?)
}

/// Of all inputs, from the left.
pub(super) fn binary(call: &mut Call, function: Binary) -> Outcome<Value> {
    let all = call.all_inputs()?;
    Ok(all[1..].iter().try_fold(all[0].clone(), |a, b| call.binary(function, &a, b))?)
}

pub(super) fn flipped(call: &mut Call, function: Binary) -> Outcome<Value> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    Ok(call.binary(function, &b, &a)?)
}

fn with_number(call: &mut Call, function: Binary, number: f64) -> Outcome<Value> {
    let x = call.input(0)?;
    Ok(call.with_number(function, &x, number)?)
}

pub(super) fn negate(call: &mut Call) -> Outcome<Value> {
    with_number(call, Binary::Multiply, -1.0)
}

pub(super) fn not(call: &mut Call) -> Outcome<Value> {
    with_number(call, Binary::Equal, 0.0)
}

pub(super) fn differ(call: &mut Call) -> Outcome<Value> {
    let are_equal = binary(call, Binary::Equal)?;
    Ok(call.with_number(Binary::Equal, &are_equal, 0.0)?)
}

pub(super) fn is_nan(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let is_number = call.binary(Binary::Equal, &x, &x)?;
    Ok(call.with_number(Binary::Equal, &is_number, 0.0)?)
}

pub(super) fn abs(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    match x.element() {
        Element::Float => unary(call, Unary::Abs),
        Element::Integer { is_signed: true, .. } => {
            let negated = negate(call)?;
            Ok(call.binary(Binary::Max, &x, &negated)?)
        }
        _ => Ok(x),
    }
}

pub(super) fn reciprocal(call: &mut Call) -> Outcome<Value> {
    let (x, one) = (call.input(0)?, call.scalar(1.0, Element::Float)?);
    Ok(call.binary(Binary::Divide, &one, &x)?)
}

pub(super) fn relu(call: &mut Call) -> Outcome<Value> {
    match call.input(0)?.element() {
        Element::Float => unary(call, Unary::Curve(Curve::RELU)),
        _ => with_number(call, Binary::Max, 0.0),
    }
}

pub(super) fn prelu(call: &mut Call) -> Outcome<Value> {
    let (x, sloped) = (call.input(0)?, binary(call, Binary::Multiply)?);
    let is_negative = with_number(call, Binary::Less, 0.0)?;
    Ok(call.choose(&is_negative, &sloped, &x)?)
}

pub(super) fn hard_sigmoid(call: &mut Call) -> Outcome<Value> {
    unary(
        call,
        Unary::Curve(Curve::HardSigmoid([call.float("alpha", 0.2), call.float("beta", 0.5)])),
    )
}

pub(super) fn gelu(call: &mut Call) -> Outcome<Value> {
    let is_exact = call.word("approximate", &["none", "tanh"])? == "none";
    unary(call, Unary::Curve(if is_exact { Curve::Gelu } else { Curve::GeluByTanh }))
}

pub(super) fn swish(call: &mut Call) -> Outcome<Value> {
    let (x, steepness) = (call.input(0)?, call.float("alpha", 1.0));
    let scaled = call.with_number(Binary::Multiply, &x, steepness.into())?;
    let gate =
        call.unary(Unary::Curve(Curve::Sigmoid), if steepness == 1.0 { &x } else { &scaled })?;
    Ok(call.binary(Binary::Multiply, &x, &gate)?)
}

pub(super) fn clip(call: &mut Call) -> Outcome<Value> {
    let (mut x, given) = (call.input(0)?, [1, 2].map(|at| call.optional(at)));
    let [least, most] = [call.float("min", f32::NEG_INFINITY), call.float("max", f32::INFINITY)];
    if x.element() == Element::Float && given.iter().flatten().all(|bound| call.is_constant(bound))
    {
        let bound = |at, usual| Outcome::Ok(call.number(at)?.map_or(usual, |it| it as f32));
        return unary(call, Unary::Curve(Curve::Clip([bound(1, least)?, bound(2, most)?])));
    }
    for (function, bound) in [Binary::Max, Binary::Min].into_iter().zip(given) {
        x = bound.iter().try_fold(x, |x, bound| call.binary(function, &x, bound))?;
    }
    Ok(x)
}

pub(super) fn power(call: &mut Call) -> Outcome<Value> {
    let (x, exponent) = (call.input(0)?, call.input(1)?);
    let is_one_number =
        call.is_constant(&exponent) && exponent.len() == 1 && exponent.rank() <= x.rank();
    if let Some(count @ (2.0 | 3.0)) = if is_one_number { call.number(1)? } else { None } {
        let square = call.binary(Binary::Multiply, &x, &x)?;
        return Ok(if count == 2.0 { square } else { call.binary(Binary::Multiply, &square, &x)? });
    }
    let element = if exponent.element() == Element::Float { Element::Float } else { x.element() };
    let (base, exponent) = (call.cast(&x, element)?, call.cast(&exponent, element)?);
    let result = call.binary(Binary::Power, &base, &exponent)?;
    Ok(call.cast(&result, x.element())?)
}

/// Without `fmod`, the result has the divisor's sign.
pub(super) fn modulo(call: &mut Call) -> Outcome<Value> {
    let (divisor, remainder) = (call.input(1)?, binary(call, Binary::Remainder)?);
    if call.flag("fmod") {
        return Ok(remainder);
    }
    let [own, wanted] = [&remainder, &divisor].map(|it| call.with_number(Binary::Less, it, 0.0));
    let has_sign = call.binary(Binary::Equal, &own?, &wanted?)?;
    let is_zero = call.with_number(Binary::Equal, &remainder, 0.0)?;
    let is_right = call.binary(Binary::Max, &has_sign, &is_zero)?;
    let shifted = call.binary(Binary::Add, &remainder, &divisor)?;
    Ok(call.choose(&is_right, &remainder, &shifted)?)
}

pub(super) fn choose(call: &mut Call) -> Outcome<Value> {
    let (truths, yes, no) = (call.input(0)?, call.input(1)?, call.input(2)?);
    Ok(call.choose(&truths, &yes, &no)?)
}

pub(super) fn cast(call: &mut Call) -> Outcome<Value> {
    let (x, to) = (call.input(0)?, DataType::of(call.integer("to", 0))?);
    Ok(call.cast(&x, to.element)?)
}

pub(super) fn cast_like(call: &mut Call) -> Outcome<Value> {
    let (x, other) = (call.input(0)?, call.input(1)?);
    Ok(call.cast(&x, other.element())?)
}
