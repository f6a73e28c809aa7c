//! The functions of arrays as they are defined. An integer here is a float with its value.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use crate::array::{ArrayView, Binary, Curve, Function, Step, Unary};

/// An operand's elements in C order, and its shape.
pub(super) type Array = (Vec<f64>, Vec<usize>);

pub(super) fn through(view: &ArrayView, buffer: &[f64]) -> Array {
    let places = view.axes().iter().fold(vec![view.offset() as isize], |places, &(len, stride)| {
        places
            .iter()
            .flat_map(|place| (0..len as isize).map(move |at| place + at * stride))
            .collect()
    });
    (places.into_iter().map(|place| buffer[place as usize]).collect(), view.shape())
}

pub(super) fn apply(function: &Function, operands: &[Array]) -> Vec<f64> {
    let (x, shape) = &operands[0];
    let len_from = |shape: &[usize], axis: usize| shape[axis..].iter().product::<usize>();
    let rows = || x.chunks(shape[shape.len() - 1]);
    match *function {
        Function::Map(ref steps) => Vec::from_iter((0..x.len()).map(|at| {
            let mut others = operands[1..].iter().map(|operand| operand.0[at]);
            let mut next = || others.next().expect("each step has its operands");
            steps.iter().fold(x[at], |value, &step| take_step(step, value, &mut next))
        })),
        Function::Concat(axis) => {
            let part = |outer, (values, shape): &Array| {
                values[outer * len_from(shape, axis)..][..len_from(shape, axis)].to_vec()
            };
            let outers = 0..shape[..axis].iter().product();
            outers.flat_map(|outer| operands.iter().flat_map(move |it| part(outer, it))).collect()
        }
        Function::Take(axis) => {
            let (entries, inner) = (shape[axis] as f64, len_from(shape, axis + 1));
            let entry = |index: f64| {
                if index < 0.0 { index + entries } else { index }.clamp(0.0, entries - 1.0)
            };
            let picks = |all: &[f64]| {
                Vec::from_iter(
                    operands[1]
                        .0
                        .iter()
                        .flat_map(|&it| &all[entry(it) as usize * inner..][..inner])
                        .copied(),
                )
            };
            x.chunks(len_from(shape, axis)).flat_map(picks).collect()
        }
        Function::FoldFirst(step) => {
            let len = len_from(shape, 1);
            (0..len).map(|at| fold(step, x[at..].iter().step_by(len))).collect()
        }
        Function::FoldLast(step) => rows().map(|row| fold(step, row)).collect(),
        Function::Softmax => rows().flat_map(softmax).collect(),
        Function::LayerNorm(epsilon) => Vec::from_iter(rows().flat_map(|row| {
            let mean = row.iter().sum::<f64>() / row.len() as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
            let spread = (variance + f64::from(epsilon)).sqrt();
            (0..row.len())
                .map(move |at| (row[at] - mean) / spread * operands[1].0[at] + operands[2].0[at])
        })),
        Function::Product => product(x, &operands[1]),
        Function::Attention { scale, drops_nan } => {
            let (keys, mask) = (&operands[1], operands.get(3));
            let scores = product(x, keys).into_iter().enumerate();
            let scores = scores
                .map(|(at, score)| score * f64::from(scale) + mask.map_or(0.0, |it| it.0[at]));
            let scores = Vec::from_iter(scores);
            let weights = scores.chunks(keys.1[keys.1.len() - 1]).flat_map(softmax);
            product(
                &Vec::from_iter(weights.map(|it| if drops_nan && it.is_nan() { 0.0 } else { it })),
                &operands[2],
            )
        }
    }
}

fn product(left: &[f64], (right, shape): &Array) -> Vec<f64> {
    let &[depth, columns] = shape.last_chunk().expect("it has matrices");
    let pairs = left
        .chunks(left.len() / (right.len() / depth / columns))
        .zip(right.chunks(depth * columns));
    let rows = pairs.flat_map(|(left, right)| left.chunks(depth).map(move |row| (row, right)));
    let sum = |row: &[f64], column: &[f64]| {
        row.iter().zip(column.iter().step_by(columns)).map(|(a, b)| a * b).sum()
    };
    rows.flat_map(|(row, right)| (0..columns).map(move |at| sum(row, &right[at..])))
        .collect::<Vec<f64>>()
}

fn softmax(row: &[f64]) -> impl Iterator<Item = f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(move |x| x.exp() / total)
}

fn fold<'a>(step: Step, values: impl IntoIterator<Item = &'a f64>) -> f64 {
    values.into_iter().copied().reduce(|a, b| take_step(step, a, &mut || b)).expect("there is one")
}

fn take_step(step: Step, x: f64, next: &mut dyn FnMut() -> f64) -> f64 {
    match step {
        Step::Unary(function) => unary(function, x),
        Step::Floats(function) => binary(function, x, next()),
        Step::Integers(function) => match (function, next()) {
            (Binary::Divide | Binary::Remainder, 0.0) => 0.0,
            (_, y) => unary(Unary::ToInteger, binary(function, x, y)),
        },
        Step::Choose => [next(), next()][usize::from(x == 0.0)],
    }
}

fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Subtract => a - b,
        Binary::Multiply => a * b,
        Binary::Divide => a / b,
        Binary::Remainder => a % b,
        Binary::Power => a.powf(b),
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Equal => u8::from(a == b).into(),
        Binary::Less => u8::from(a < b).into(),
        Binary::LessOrEqual => u8::from(a <= b).into(),
    }
}

fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Curve(own) => curve(own, x),
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::ToInteger => (x as i32).into(),
        Unary::ToFloat => x,
        Unary::Wrap { bits, is_signed } => {
            let (span, least) =
                (f64::from(bits).exp2(), if is_signed { -f64::from(bits - 1).exp2() } else { 0.0 });
            (x - least).rem_euclid(span) + least
        }
    }
}

fn curve(curve: Curve, x: f64) -> f64 {
    let line =
        |[slope, offset]: [f32; 2]| (x * f64::from(slope) + f64::from(offset)).clamp(0.0, 1.0);
    match curve {
        Curve::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Curve::Silu => x / (1.0 + (-x).exp()),
        Curve::Tanh => x.tanh(),
        Curve::Erf => erf(x),
        Curve::Gelu => x / 2.0 * (1.0 + erf(x / SQRT_2)),
        Curve::GeluByTanh => {
            x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Curve::Clip([least, most]) => x.clamp(least.into(), most.into()),
        Curve::HardSigmoid(own) => line(own),
        Curve::HardSwish(own) => x * line(own),
        Curve::LeakyRelu(slope) => x * if x < 0.0 { slope.into() } else { 1.0 },
        other => unreachable!("{other:?} is of a later cpu-kernels"),
    }
}

/// By the series whose terms all have one sign.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-6.0, 6.0);
    let terms =
        std::iter::successors(Some((x, 3.0)), |&(term, n)| Some((term * 2.0 * x * x / n, n + 2.0)));
    FRAC_2_SQRT_PI * (-x * x).exp() * terms.take(200).map(|it| it.0).sum::<f64>()
}
