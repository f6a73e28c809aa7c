//! Constants, and the operators that only rearrange values.

use arrays::{Element, Value};

use crate::call::{Call, axes_of, sizes};
use crate::error::{Outcome, require};

pub(super) fn constant(call: &mut Call) -> Outcome<Value> {
    let stores = &call.model.stores;
    if let Some(tensor) = call.attribute("value").and_then(|it| it.tensor.as_deref()) {
        stores.constant(call, tensor)
    } else if let Some(it) = call.attribute("value_float") {
        Ok(call.floats(&[], vec![it.float])?)
    } else if let Some(it) = call.attribute("value_floats") {
        Ok(call.floats(&[it.floats.len()], it.floats.clone())?)
    } else if let Some(it) = call.attribute("value_int") {
        Ok(call.integers(&[], [it.integer])?)
    } else {
        let integers =
            &call.attribute("value_ints").ok_or("its kind of value is not supported")?.integers;
        Ok(call.integers(&[integers.len()], integers.iter().copied())?)
    }
}

pub(super) fn constant_of_shape(call: &mut Call) -> Outcome<Value> {
    let (shape, stores) = (sizes(&call.needed_list(0, "shape")?)?, &call.model.stores);
    let value = match call.attribute("value").and_then(|it| it.tensor.as_deref()) {
        Some(tensor) => stores.constant(call, tensor)?,
        None => call.scalar(0.0, Element::Float)?,
    };
    Ok(call.reshape(&value, &[])?.broadcast(&shape)?)
}

pub(super) fn range(call: &mut Call) -> Outcome<Value> {
    let [start, limit, step] =
        [0, 1, 2].map(|at| Outcome::Ok(call.number(at)?.ok_or("it lacks a number")?));
    let (start, step, element) = (start?, step?, call.input(0)?.element());
    let count = ((limit? - start) / step).ceil();
    require!(count.is_finite(), "it never ends");
    let counts = call.integers(&[count as usize], 0..count as i64)?;
    let counts = call.cast(&counts, element)?;
    let steps = call.with_number(arrays::Binary::Multiply, &counts, step)?;
    Ok(call.with_number(arrays::Binary::Add, &steps, start)?)
}

pub(super) fn shape(call: &mut Call) -> Outcome<Value> {
    let all = call.input(0)?.shape();
    let rank = all.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let own = all
        .get(bound(call.integer("start", 0))..bound(call.integer("end", rank)))
        .unwrap_or_default();
    Ok(call.integers(&[own.len()], own.iter().map(|&len| len as i64))?)
}

pub(super) fn size(call: &mut Call) -> Outcome<Value> {
    let len = call.input(0)?.len();
    Ok(call.integers(&[], [len as i64])?)
}

pub(super) fn reshape(call: &mut Call) -> Outcome<Value> {
    let (x, mut wanted, allows_zero) =
        (call.input(0)?, call.needed_list(1, "shape")?, call.flag("allowzero"));
    for (len, own) in wanted.iter_mut().zip(x.shape()).filter(|it| *it.0 == 0 && !allows_zero) {
        *len = own as i64;
    }
    if let Some(open) = wanted.iter().position(|&len| len == -1) {
        let others = wanted.iter().fold(1_i64, |all, len| all.saturating_mul(len.saturating_abs()));
        wanted[open] = x.len() as i64 / others.max(1);
    }
    Ok(call.reshape(&x, &sizes(&wanted)?)?)
}

pub(super) fn flatten(call: &mut Call) -> Outcome<Value> {
    let (x, number) = (call.input(0)?, call.integer("axis", 1));
    let (shape, axis) =
        (x.shape(), if number == x.rank() as i64 { x.rank() } else { x.axis(number)? });
    Ok(call.reshape(&x, &[&shape[..axis], &shape[axis..]].map(|sides| sides.iter().product()))?)
}

/// The shape of `x`, less some `axes`.
pub(super) fn without(x: &Value, axes: &[usize]) -> Vec<usize> {
    (0..).zip(x.shape()).filter(|(axis, _)| !axes.contains(axis)).map(|it| it.1).collect()
}

pub(super) fn squeeze(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let shape = match call.list(1, "axes")? {
        Some(axes) => without(&x, &axes_of(&x, &axes)?),
        None => x.shape().into_iter().filter(|&len| len != 1).collect(),
    };
    Ok(call.reshape(&x, &shape)?)
}

pub(super) fn unsqueeze(call: &mut Call) -> Outcome<Value> {
    let (x, numbers) = (call.input(0)?, call.needed_list(1, "axes")?);
    let like_result =
        call.scalar(0.0, Element::Float)?.broadcast(&vec![1; x.rank() + numbers.len()])?;
    let (axes, mut sides) = (axes_of(&like_result, &numbers)?, x.shape().into_iter());
    let shape = (0..like_result.rank())
        .map(|axis| if axes.contains(&axis) { Some(1) } else { sides.next() });
    let shape = shape.collect::<Option<Vec<_>>>().ok_or("it names an axis twice")?;
    Ok(call.reshape(&x, &shape)?)
}

pub(super) fn transpose(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let order = call.attribute("perm").map(|order| axes_of(&x, &order.integers)).transpose()?;
    Ok(x.transposed(&order.unwrap_or((0..x.rank()).rev().collect()))?)
}

pub(super) fn expand(call: &mut Call) -> Outcome<Value> {
    Ok(call.input(0)?.expanded(&sizes(&call.needed_list(1, "shape")?)?)?)
}

pub(super) fn tile(call: &mut Call) -> Outcome<Value> {
    let (mut x, repeats) = (call.input(0)?, sizes(&call.needed_list(1, "repeats")?)?);
    require!(repeats.len() == x.rank(), "it has {} repeats for {} axes", repeats.len(), x.rank());
    for (axis, count) in repeats.into_iter().enumerate() {
        x = repeated(call, &x, axis, count, axis)?;
    }
    Ok(x)
}

/// Makes an `axis` so many times as long, through a new axis in this `place`: before it for copies of
/// the whole, or after it for copies of each entry.
pub(super) fn repeated(
    call: &mut Call,
    x: &Value,
    axis: usize,
    count: usize,
    place: usize,
) -> Outcome<Value> {
    let [mut spread, mut result] = [x.shape(), x.shape()];
    spread.insert(place, 1);
    let once = call.reshape(x, &spread)?;
    (spread[place], result[axis]) = (count, result[axis] * count);
    Ok(call.reshape(&once.broadcast(&spread)?, &result)?)
}

pub(super) fn concat(call: &mut Call) -> Outcome<Value> {
    let parts = call.all_inputs()?;
    let fullest = parts.iter().max_by_key(|part| part.len()).expect("it has an input");
    let axis = fullest.axis(call.integer("axis", 0))?;
    Ok(call.concat(&parts, axis)?)
}
