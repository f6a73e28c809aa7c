//! The operators that work along whole axes.

use arrays::{Binary, Element, Unary, Value};

use super::indexing::{counting, padded};
use super::shapes::without;
use crate::call::{Call, axes_of};
use crate::error::Outcome;

/// `keeping` reduces along some axes, and leaves them with a length of 1.
fn reduce(
    call: &mut Call,
    keeping: impl FnOnce(&mut Call, &Value, &[usize]) -> Outcome<Value>,
) -> Outcome<Value> {
    let (x, takes_all) = (call.input(0)?, !call.flag("noop_with_empty_axes"));
    let axes = match call.list(1, "axes")?.unwrap_or_default() {
        none if none.is_empty() && takes_all => (0..x.rank()).collect(),
        numbers => axes_of(&x, &numbers)?,
    };
    let reduced = keeping(call, &x, &axes)?;
    as_asked(call, reduced, &axes)
}

fn as_asked(call: &mut Call, reduced: Value, axes: &[usize]) -> Outcome<Value> {
    match call.integer("keepdims", 1) {
        0 => Ok(call.reshape(&reduced, &without(&reduced, axes))?),
        _ => Ok(reduced),
    }
}

pub(super) fn joined(call: &mut Call, function: Binary) -> Outcome<Value> {
    reduce(call, |call, x, axes| Ok(call.reduce(function, x, axes)?))
}

pub(super) fn mean(call: &mut Call) -> Outcome<Value> {
    reduce(call, |call, x, axes| Ok(call.mean(x, axes)?))
}

pub(super) fn length(call: &mut Call) -> Outcome<Value> {
    reduce(call, |call, x, axes| {
        let squares = call.binary(Binary::Multiply, x, x)?;
        let sums = call.reduce(Binary::Add, &squares, axes)?;
        Ok(call.unary(Unary::Sqrt, &sums)?)
    })
}

pub(super) fn global_average(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    Ok(call.mean(&x, &Vec::from_iter(2..x.rank()))?)
}

pub(super) fn global_max(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    Ok(call.reduce(Binary::Max, &x, &Vec::from_iter(2..x.rank()))?)
}

/// Of the largest or the smallest.
pub(super) fn position(call: &mut Call, function: Binary) -> Outcome<Value> {
    let x = call.input(0)?;
    let axis = x.axis(call.integer("axis", 0))?;
    let extreme = call.reduce(function, &x, &[axis])?;
    let (is_extreme, places) =
        (call.binary(Binary::Equal, &x, &extreme)?, counting(call, &x.shape(), axis)?);
    let (among_equals, never_better) = match call.flag("select_last_index") {
        true => (Binary::Max, 0.0),
        false => (Binary::Min, x.shape()[axis] as f64 - 1.0),
    };
    let never_better = call.scalar(never_better, Element::INDEX)?;
    let candidates = call.choose(&is_extreme, &places, &never_better)?;
    let best = call.reduce(among_equals, &candidates, &[axis])?;
    as_asked(call, best, &[axis])
}

/// Applies a `function` of the last axis to the node's own. Before opset 13, that takes in all later ones.
fn along_the_axis(
    call: &mut Call,
    function: impl FnOnce(&mut Call, &Value) -> Outcome<Value>,
) -> Outcome<Value> {
    let (x, is_early) = (call.input(0)?, call.model.opset < 13);
    let (axis, shape) = (x.axis(call.integer("axis", if is_early { 1 } else { -1 }))?, x.shape());
    if is_early {
        call.span = shape[axis..].iter().product();
        let flat = [&shape[..axis], &[call.span]].concat();
        let rows = call.reshape(&x, &flat)?;
        let results = function(call, &rows)?;
        return Ok(call.reshape(&results, &shape)?);
    }
    call.span = shape[axis];
    Ok(function(call, &x.swapped(axis, x.rank() - 1)?)?.swapped(axis, x.rank() - 1)?)
}

pub(super) fn softmax(call: &mut Call) -> Outcome<Value> {
    along_the_axis(call, |call, x| Ok(call.softmax(x)?))
}

pub(super) fn log_softmax(call: &mut Call) -> Outcome<Value> {
    along_the_axis(call, |call, x| {
        let last = [x.rank() - 1];
        let largest = call.reduce(Binary::Max, x, &last)?;
        let lowered = call.binary(Binary::Subtract, x, &largest)?;
        let weights = call.unary(Unary::Exp, &lowered)?;
        let total = call.reduce(Binary::Add, &weights, &last)?;
        let logarithm = call.unary(Unary::Log, &total)?;
        Ok(call.binary(Binary::Subtract, &lowered, &logarithm)?)
    })
}

/// Each round adds the sums from twice as far back.
pub(super) fn cumulative_sum(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let axis = x.axis(call.number(1)?.ok_or("it lacks its axis")? as i64)?;
    let (len, is_reversed, zero) =
        (x.shape()[axis], call.flag("reverse"), call.scalar(0.0, x.element())?);
    let turned =
        |x: Value| if is_reversed { x.sliced(axis, len.saturating_sub(1), -1, len) } else { Ok(x) };
    let shifted = |call: &mut Call, x: &Value, by: usize| {
        padded(call, &x.sliced(axis, 0, 1, len - by)?, axis, [by, 0], &zero)
    };
    let mut sums = turned(x)?;
    if call.flag("exclusive") && len > 0 {
        sums = shifted(call, &sums, 1)?;
    }
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < len) {
        let earlier = shifted(call, &sums, distance)?;
        sums = call.binary(Binary::Add, &sums, &earlier)?;
    }
    call.span = len;
    Ok(turned(sums)?)
}
