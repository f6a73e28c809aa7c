//! The operators that choose some of an array's values.

use arrays::{Binary, Element, Value};

use crate::call::{Call, axes_of, sizes};
use crate::error::{Outcome, require};

/// The `axes` that a node names, or else the first `count`.
fn named_axes(call: &Call, x: &Value, at: usize, count: usize) -> Outcome<Vec<usize>> {
    let axes = axes_of(x, &call.list(at, "axes")?.unwrap_or((0..count as i64).collect()))?;
    require!(axes.len() == count, "it names {} axes, and has numbers for {count}", axes.len());
    Ok(axes)
}

pub(super) fn slice(call: &mut Call) -> Outcome<Value> {
    let (mut x, starts, ends) =
        (call.input(0)?, call.needed_list(1, "starts")?, call.needed_list(2, "ends")?);
    let steps = call.list(4, "steps")?.unwrap_or(vec![1; starts.len()]);
    require!([ends.len(), steps.len()] == [starts.len(); 2], "its lists differ in length");
    for (at, axis) in named_axes(call, &x, 3, starts.len())?.into_iter().enumerate() {
        let (len, step) = (x.shape()[axis] as i64, steps[at]);
        require!(step != 0, "it has a step of 0");
        let [start, end] =
            [starts[at], ends[at]].map(|it| if it < 0 { it.saturating_add(len) } else { it });
        let (first, distance) = match step > 0 {
            true => (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len)),
            false => {
                (start.max(0).min(len - 1), start.max(0).min(len - 1) - end.max(-1).min(len - 1))
            }
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
        x = x.sliced(axis, first.max(0) as usize, step as isize, count as usize)?;
    }
    Ok(x)
}

pub(super) fn split(call: &mut Call) -> Outcome<Vec<Value>> {
    let x = call.input(0)?;
    let (axis, count) = (x.axis(call.integer("axis", 0))?, call.node.outputs.len());
    require!(
        call.integer("num_outputs", count as i64) == count as i64,
        "num_outputs is not {count}"
    );
    let (len, each) = (x.shape()[axis], x.shape()[axis].div_ceil(count));
    let lens = match call.list(1, "split")? {
        Some(lens) => sizes(&lens)?,
        None => (0..count).map(|part| len.saturating_sub(part * each).min(each)).collect(),
    };
    require!(lens.iter().sum::<usize>() == len, "the parts {lens:?} do not make {len}");
    let mut first = 0;
    let part = |own| {
        first += own;
        Ok(x.sliced(axis, first - own, 1, own)?)
    };
    lens.into_iter().map(part).collect()
}

pub(super) fn pad(call: &mut Call) -> Outcome<Value> {
    let (mut x, pads) = (call.input(0)?, call.needed_list(1, "pads")?);
    let mode = call.word("mode", &["constant", "reflect", "edge", "wrap"])?;
    let usual = call.float("value", 0.0).into();
    let filler = match call.optional(2).filter(|filler| !filler.is_empty()) {
        Some(filler) => call.reshape(&filler, &[])?,
        None => call.scalar(usual, x.element())?,
    };
    let (axes, context) = (named_axes(call, &x, 3, pads.len().div_ceil(2))?, call.context);
    require!(pads.len() == 2 * axes.len(), "it has an odd number of pads");
    for (at, &axis) in axes.iter().enumerate() {
        let both = [pads[at], pads[at + axes.len()]];
        let (cut, added) =
            (sizes(&both.map(|it| it.min(0).saturating_neg()))?, sizes(&both.map(|it| it.max(0)))?);
        let is_filled = mode == "constant" || added == [0, 0];
        if is_filled {
            x = padded(call, &x, axis, [added[0], added[1]], &filler)?;
        }
        let len =
            x.shape()[axis].checked_sub(cut[0] + cut[1]).ok_or("it cuts off more than there is")?;
        x = x.sliced(axis, cut[0], 1, len)?;
        if is_filled {
            continue;
        }
        require!(len > 0, "an empty axis has nothing to repeat");
        let (len, period) = (len as i64, (2 * len as i64 - 2).max(1));
        let source = |place: i64| match mode {
            "edge" => place.clamp(0, len - 1),
            "wrap" => place.rem_euclid(len),
            _ => place.rem_euclid(period).min(period - place.rem_euclid(period)),
        };
        let places = -(added[0] as i64)..len + added[1] as i64;
        let indices = call.integers(&[added[0] + len as usize + added[1]], places.map(source))?;
        x = call.take(&x, axis, &indices, context)?;
    }
    Ok(x)
}

/// With so many entries of a `filler` before and after those of an `axis`.
pub(super) fn padded(
    call: &mut Call,
    x: &Value,
    axis: usize,
    counts: [usize; 2],
    filler: &Value,
) -> Outcome<Value> {
    let [before, after] = counts.map(|count| {
        let mut shape = x.shape();
        shape[axis] = count;
        filler.broadcast(&shape)
    });
    Ok(call.concat(&[before?, x.clone(), after?], axis)?)
}

pub(super) fn gather(call: &mut Call) -> Outcome<Value> {
    let (x, indices, context) = (call.input(0)?, call.input(1)?, call.context);
    let axis = x.axis(call.integer("axis", 0))?;
    Ok(call.take(&x, axis, &indices, context)?)
}

/// Counts along one `axis` of a `shape`, and broadcasts along the others.
pub(super) fn counting(call: &mut Call, shape: &[usize], axis: usize) -> Outcome<Value> {
    let sides =
        Vec::from_iter((axis..shape.len()).map(|at| if at == axis { shape[axis] } else { 1 }));
    Ok(call.integers(&sides, 0..shape[axis] as i64)?)
}

/// `x` at the `coordinates` of its first axes, which are broadcast together.
fn at_coordinates(call: &mut Call, x: &Value, coordinates: Vec<Value>) -> Outcome<Value> {
    let (shape, context) = (x.shape(), call.context);
    let (outer, inner) = shape.split_at(coordinates.len());
    let mut number = call.scalar(0.0, Element::INDEX)?;
    for (coordinate, &len) in coordinates.iter().zip(outer) {
        let own = call.from_the_start(coordinate, len, context)?;
        let earlier = call.with_number(Binary::Multiply, &number, len as f64)?;
        number = call.binary(Binary::Add, &earlier, &own)?;
    }
    let entries = call.reshape(x, &[&[outer.iter().product()], inner].concat())?;
    Ok(call.take(&entries, 0, &number, context)?)
}

pub(super) fn gather_elements(call: &mut Call) -> Outcome<Value> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    require!(
        indices.rank() == x.rank(),
        "its indices have {} axes for {}",
        indices.rank(),
        x.rank()
    );
    let own = x.axis(call.integer("axis", 0))?;
    let coordinate = |axis| {
        if axis == own { Ok(indices.clone()) } else { counting(call, &indices.shape(), axis) }
    };
    let coordinates = (0..x.rank()).map(coordinate).collect::<Outcome<_>>()?;
    at_coordinates(call, &x, coordinates)
}

/// `GatherND`.
pub(super) fn gather_tuples(call: &mut Call) -> Outcome<Value> {
    let (x, tuples, shared) =
        (call.input(0)?, call.input(1)?, sizes(&[call.integer("batch_dims", 0)])?[0]);
    let (last, shape) = (tuples.axis(-1)?, tuples.shape());
    let fits = shared <= last && (1..=x.rank().saturating_sub(shared)).contains(&shape[last]);
    require!(fits, "indices of the shape {shape:?} do not fit the shape {:?}", x.shape());
    let mut coordinates = (0..shared)
        .map(|axis| counting(call, &shape[..last], axis))
        .collect::<Outcome<Vec<_>>>()?;
    for at in 0..shape[last] {
        coordinates.push(call.reshape(&tuples.sliced(last, at, 1, 1)?, &shape[..last])?);
    }
    at_coordinates(call, &x, coordinates)
}
