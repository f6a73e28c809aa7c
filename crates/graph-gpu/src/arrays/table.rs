//! The words that tell a kernel of its operands' views and of its steps, as `operands.h` and `steps.h` read them.

use graph::array::{ArrayView, Binary, Curve, Step, Unary};

/// A tensor's channels, and the pixels of each.
pub(super) type Sides = [usize; 2];

/// Those under which values lie in their plain order.
pub(super) const PLAIN: Sides = [4, 1];

#[derive(Default)]
pub(super) struct Table(pub Vec<u32>);

impl Table {
    /// Of a buffer with `item_len` values for each item, or 0 if all share them. Returns its place.
    pub fn add_operand(&mut self, view: &ArrayView, sides: Sides, item_len: usize) -> usize {
        let (place, view) = (self.0.len(), view.merged());
        let end = place + 5 + 2 * view.axes().len();
        let axes =
            view.axes().iter().rev().flat_map(|&(len, stride)| [len, stride.cast_unsigned()]);
        let words = sides.into_iter().chain([item_len, view.offset(), end]).chain(axes);
        self.0.extend(words.map(|word| word as u32));
        place
    }

    pub fn add_step(&mut self, step: Step) {
        self.0.extend(encoded(step).expect("it has been claimed"));
    }
}

/// Its code and its two settings, unless the kernels lack it.
pub(super) fn encoded(step: Step) -> Option<[u32; 3]> {
    let (code, settings) = match step {
        // Shaders have no exact one.
        Step::Floats(Binary::Remainder) => return None,
        Step::Floats(function) => (binary(function)?, [0.0; 2]),
        Step::Integers(function) => (16 + binary(function)?, [0.0; 2]),
        Step::Choose => (32, [0.0; 2]),
        Step::Unary(Unary::Curve(Curve::Clip(bounds))) => (39, bounds),
        Step::Unary(Unary::Curve(Curve::HardSigmoid(line))) => (40, line),
        Step::Unary(Unary::Curve(Curve::HardSwish(line))) => (41, line),
        Step::Unary(Unary::Curve(Curve::LeakyRelu(slope))) => (42, [slope, 0.0]),
        Step::Unary(Unary::Wrap { bits, is_signed }) => return Some([53, bits, is_signed.into()]),
        Step::Unary(function) => (unary(function)?, [0.0; 2]),
        _ => return None,
    };
    Some([code, settings[0].to_bits(), settings[1].to_bits()])
}

fn code_among<T: PartialEq>(first: u32, all: &[T], own: &T) -> Option<u32> {
    (first..).zip(all).find(|it| it.1 == own).map(|it| it.0)
}

fn binary(function: Binary) -> Option<u32> {
    use Binary::*;
    let all =
        [Add, Subtract, Multiply, Divide, Remainder, Power, Max, Min, Equal, Less, LessOrEqual];
    code_among(0, &all, &function)
}

/// Of those that have no settings.
fn unary(function: Unary) -> Option<u32> {
    use Curve::{Erf, Gelu, GeluByTanh, Sigmoid, Silu, Tanh};
    use Unary::{Abs, Ceil, Cos, Exp, Floor, Log, Sin, Sqrt, ToFloat, ToInteger};
    match function {
        Unary::Curve(curve) => {
            code_among(33, &[Sigmoid, Silu, Tanh, Erf, Gelu, GeluByTanh], &curve)
        }
        _ => code_among(
            43,
            &[Abs, Sqrt, Exp, Log, Sin, Cos, Floor, Ceil, ToInteger, ToFloat],
            &function,
        ),
    }
}
