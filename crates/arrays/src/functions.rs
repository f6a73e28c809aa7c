//! The operations that have no weights.

use graph::array::{Function, Step};

use crate::error::{Result, require};
use crate::trace::Kind;
use crate::value::{check_size, common_shape};
use crate::{Binary, Element, Trace, Unary, Value};

/// A thread holds the right factor of a product, with both sides filled up to whole panels.
const MOST_PACKED: usize = 1 << 28;

fn step_of(function: Binary, element: Element) -> Step {
    if element == Element::Float { Step::Floats(function) } else { Step::Integers(function) }
}

fn expect_alike(a: &Value, b: &Value) -> Result<()> {
    require!(a.element == b.element, "one array has {}, and the other {}", a.element, b.element);
    Ok(())
}

fn expect_floats(value: &Value) -> Result<()> {
    require!(
        value.element == Element::Float,
        "an array has {}, and must have floats",
        value.element
    );
    Ok(())
}

impl Trace {
    /// The same values in C order. They are copied only if they must be.
    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        check_size(shape)?;
        require!(
            shape.iter().product::<usize>() == x.len(),
            "the shape {:?} cannot become {shape:?}",
            x.shape()
        );
        if let Some(view) = x.view.reshaped(shape) {
            return Ok(Value { view, ..*x });
        }
        let copy = self.map(Vec::new(), &[x], x.element)?;
        self.reshape(&copy, shape)
    }

    /// Of floats.
    pub fn unary(&mut self, function: Unary, x: &Value) -> Result<Value> {
        expect_floats(x)?;
        self.map(vec![Step::Unary(function)], &[x], Element::Float)
    }

    /// Of two arrays of one element, which are broadcast.
    pub fn binary(&mut self, function: Binary, a: &Value, b: &Value) -> Result<Value> {
        expect_alike(a, b)?;
        let mut steps = vec![step_of(function, a.element)];
        if matches!(function, Binary::Equal | Binary::Less | Binary::LessOrEqual) {
            return self.map(steps, &[a, b], Element::Bool);
        }
        if let Element::Integer { bits: bits @ ..32, is_signed } = a.element {
            steps.push(Step::Unary(Unary::Wrap { bits, is_signed }));
        }
        // The passes look for a constant in the second place.
        let swaps = matches!(function, Binary::Add | Binary::Multiply) && self.is_constant(a);
        self.map(steps, &if swaps { [b, a] } else { [a, b] }, a.element)
    }

    /// Like [`Trace::binary`], with one `number` in the second place.
    pub fn with_number(&mut self, function: Binary, x: &Value, number: f64) -> Result<Value> {
        let number = self.scalar(number, x.element)?;
        self.binary(function, x, &number)
    }

    /// NumPy's `where`.
    pub fn choose(&mut self, truths: &Value, yes: &Value, no: &Value) -> Result<Value> {
        require!(truths.element == Element::Bool, "a condition has {}", truths.element);
        expect_alike(yes, no)?;
        self.map(vec![Step::Choose], &[truths, yes, no], yes.element)
    }

    /// Floats are rounded towards zero, and integers keep their lowest bits.
    pub fn cast(&mut self, x: &Value, element: Element) -> Result<Value> {
        let mut steps = Vec::new();
        match (x.element, element) {
            (from, to) if from == to => {}
            (_, Element::Bool) => {
                let is_zero = self.with_number(Binary::Equal, x, 0.0)?;
                return self.with_number(Binary::Equal, &is_zero, 0.0);
            }
            (_, Element::Float) => steps.push(Unary::ToFloat),
            (from, Element::Integer { bits, is_signed }) => {
                steps.extend((from == Element::Float).then_some(Unary::ToInteger));
                steps.extend((bits < 32).then_some(Unary::Wrap { bits, is_signed }));
            }
        }
        match steps.is_empty() {
            true => Ok(Value { element, ..x.clone() }),
            false => self.map(steps.into_iter().map(Step::Unary).collect(), &[x], element),
        }
    }

    /// End to end along an `axis`.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        require!(!parts.is_empty(), "there is nothing to join");
        parts.iter().try_for_each(|part| expect_alike(&parts[0], part))?;
        // Exporters give an empty part any shape.
        match &Vec::from_iter(parts.iter().filter(|part| !part.is_empty()).cloned())[..] {
            [] => self.apply(Function::Concat(axis), parts.into(), parts[0].element),
            [only] => Ok(only.clone()),
            others => self.apply(Function::Concat(axis), others.into(), parts[0].element),
        }
    }

    /// The entries of an `axis` that the `indices` name, from its end if they are negative. One that is
    /// out of range is an error that begins with `context`, here or in a run.
    pub fn take(
        &mut self,
        x: &Value,
        axis: usize,
        indices: &Value,
        context: &str,
    ) -> Result<Value> {
        require!(axis < x.rank(), "an array of {} axes has no axis {axis}", x.rank());
        let (len, mut shape) = (x.shape()[axis], x.shape());
        let indices = self.from_the_start(indices, len, context)?;
        if indices.rank() == 0 && self.is_constant(&indices) {
            let entry = x.sliced(axis, self.numbers_of(&indices)?[0] as usize, 1, 1)?;
            shape.remove(axis);
            return self.reshape(&entry, &shape);
        }
        self.apply(Function::Take(axis), vec![x.clone(), indices], x.element)
    }

    /// Turns `indices` of so many entries into ones that are not negative, and checks them as
    /// [`Trace::take`] does.
    pub fn from_the_start(&mut self, indices: &Value, len: usize, context: &str) -> Result<Value> {
        require!(
            matches!(indices.element, Element::Integer { .. }),
            "indices cannot be {}",
            indices.element
        );
        let (indices, end) = (self.cast(indices, Element::INDEX)?, len as f64);
        let is_negative = self.with_number(Binary::Less, &indices, 0.0)?;
        let raised = self.with_number(Binary::Add, &indices, end)?;
        let indices = self.choose(&is_negative, &raised, &indices)?;
        let lowered = self.with_number(Binary::Min, &indices, end - 1.0)?;
        let nearest = self.with_number(Binary::Max, &lowered, 0.0)?;
        let is_within = self.binary(Binary::Equal, &nearest, &indices)?;
        let is_outside = self.with_number(Binary::Equal, &is_within, 0.0)?;
        self.forbid(&is_outside, format!("{context}: an index is not among the {len} entries"))?;
        Ok(nearest)
    }

    /// Joins all entries along the `axes`, which keep a length of 1. The `function` is a sum, a
    /// product, or the largest or smallest.
    pub fn reduce(&mut self, function: Binary, x: &Value, axes: &[usize]) -> Result<Value> {
        let own = x.shape();
        let (joined, kept): (Vec<usize>, Vec<_>) = (0..x.rank()).partition(|it| axes.contains(it));
        require!(joined.len() == axes.len(), "{axes:?} are no axes of the shape {own:?}");
        let shape =
            Vec::from_iter((0..x.rank()).map(|it| if axes.contains(&it) { 1 } else { own[it] }));
        let (len, rest) = (joined.iter().map(|&axis| own[axis]).product(), shape.iter().product());
        if len == 0 {
            let neutral = match (function, x.element) {
                (Binary::Multiply, _) | (Binary::Min, Element::Bool) => 1.0,
                (Binary::Add, _) | (_, Element::Bool) => 0.0,
                (Binary::Max, _) => f64::NEG_INFINITY,
                _ => f64::INFINITY,
            };
            return self.scalar(neutral, x.element)?.broadcast(&shape);
        } else if len == 1 {
            return Ok(x.clone());
        }
        let step = step_of(function, x.element);
        let is_last = kept.iter().rev().find(|&&axis| own[axis] > 1) < joined.last();
        let lens = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| own[axis]));
        let (function, order, sides) = match is_last {
            true => {
                (Function::FoldLast(step), [&kept[..], &joined].concat(), [lens(&kept), vec![len]])
            }
            false => {
                (Function::FoldFirst(step), [&joined[..], &kept].concat(), [vec![len], lens(&kept)])
            }
        };
        let arranged = self.reshape(&x.transposed(&order)?, &sides.concat())?;
        let totals = self.apply(function, vec![arranged], x.element)?;
        debug_assert_eq!(totals.len(), rest);
        self.reshape(&totals, &shape)
    }

    /// Likewise.
    pub fn mean(&mut self, x: &Value, axes: &[usize]) -> Result<Value> {
        if let [images, channels, _, _] = x.shape()[..]
            && matches!(axes, [2, 3] | [3, 2])
            && x.element == Element::Float
            && !self.is_constant(x)
        {
            return self.push(
                Kind::GlobalAveragePool,
                vec![x.clone()],
                vec![images, channels, 1, 1],
                x.element,
            );
        }
        let sums = self.reduce(Binary::Add, x, axes)?;
        self.with_number(Binary::Divide, &sums, (x.len() / sums.len().max(1)) as f64)
    }

    /// Along the last axis.
    pub fn softmax(&mut self, x: &Value) -> Result<Value> {
        expect_floats(x)?;
        self.apply(Function::Softmax, vec![x.clone()], x.element)
    }

    /// Along the last axis, and with no gains or biases: a product and a sum that follow are fused.
    pub fn layer_norm(&mut self, x: &Value, epsilon: f32) -> Result<Value> {
        expect_floats(x)?;
        let operands = self.layer_norm_operands(x)?;
        self.apply(Function::LayerNorm(epsilon), operands, x.element)
    }

    pub(crate) fn layer_norm_operands(&mut self, x: &Value) -> Result<Vec<Value>> {
        let len = x.shape()[x.axis(-1)?];
        let mut all = |number| self.scalar(number, Element::Float)?.broadcast(&[len]);
        Ok(vec![x.clone(), all(1.0)?, all(0.0)?])
    }

    /// NumPy's `matmul`, of floats. A constant matrix on the right becomes a layer's weights.
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        [a, b].into_iter().try_for_each(expect_floats)?;
        let (left, right) = (a.shape(), b.shape());
        let (Some((&depth, leading)), Some(_)) = (left.split_last(), right.last()) else {
            return Err(crate::Error::Misfit("a factor has no axes".into()));
        };
        let terms = right[right.len().saturating_sub(2)];
        require!(depth == terms, "the shapes {left:?} and {right:?} cannot be multiplied");
        if let [len] = right[..] {
            let column = self.reshape(b, &[len, 1])?;
            let product = self.matmul(a, &column)?;
            return self.reshape(&product, leading);
        } else if right.len() == 2 && self.is_constant(b) && !self.is_constant(a) && !b.is_empty() {
            return self.linear(a, &b.transposed(&[1, 0])?);
        }
        let (outer, matrix) = right.split_at(right.len() - 2);
        require!(
            (depth + 32) * (matrix[1] + 32) <= MOST_PACKED,
            "a factor of the shape {matrix:?} is too large"
        );
        let (rows, own_outer) =
            leading.split_last().map_or((None, leading), |it| (Some(*it.0), it.1));
        let outer = common_shape(&[own_outer.into(), outer.into()])?;
        let shape = [&outer, rows.as_slice(), &[matrix[1]]].concat();
        if depth == 0 {
            return self.scalar(0.0, Element::Float)?.broadcast(&shape);
        }
        let a = a.broadcast(&[&outer[..], &[rows.unwrap_or(1), depth]].concat())?;
        let product = self.apply(
            Function::Product,
            vec![a, b.broadcast(&[&outer, matrix].concat())?],
            b.element,
        )?;
        self.reshape(&product, &shape)
    }

    fn map(&mut self, steps: Vec<Step>, operands: &[&Value], element: Element) -> Result<Value> {
        let shape = common_shape(&Vec::from_iter(operands.iter().map(|operand| operand.shape())))?;
        let operands = operands.iter().map(|operand| operand.broadcast(&shape));
        self.apply(Function::Map(steps), operands.collect::<Result<_>>()?, element)
    }
}
