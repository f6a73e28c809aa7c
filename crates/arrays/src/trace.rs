//! The record of a network's operations, and its constants.

use std::sync::Arc;

use conv::{Geometry, Pooling};
use graph::Parameter;
use graph::array::{ArrayKernel, ArrayView, Function};
use graph::cpu_kernels::Isa;

use crate::error::{Result, require};
use crate::layers::Layer;
use crate::value::check_size;
use crate::{Element, Error, Value, from_integer, to_integer};

/// What the constants that a trace computes may take together: values, and multiplications.
const FOLDED_VALUES: usize = 1 << 28;
const FOLDED_WORK: usize = 1 << 33;
/// No list of sizes or axes is longer.
const LONGEST_LIST: usize = 1 << 20;

/// The operations of a network on one item. Each method checks that its arrays fit.
#[derive(Debug, Default)]
pub struct Trace {
    /// Each reads only earlier ones, and constants.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Value>,
    /// Truths that no run may make true, with what is then said.
    pub(crate) faults: Vec<(Value, String)>,
    folded_values: usize,
    folded_work: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub inputs: Vec<Value>,
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Input,
    /// One row.
    Constant(Parameter),
    Array(Function),
    /// Along the last axis.
    Linear(Layer),
    /// With its taps. It and the poolings take NCHW.
    Convolution(Layer, [usize; 2], Geometry),
    MaxPool(Pooling),
    GlobalAveragePool,
}

impl Node {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

/// Constants come out the same on every host.
fn plainest_isa() -> Isa {
    Isa::available().next().expect("there is always the scalar one")
}

impl Trace {
    /// With no arrays yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The next of the arrays that each item brings.
    pub fn input(&mut self, shape: &[usize], element: Element) -> Result<Value> {
        let input = self.push(Kind::Input, Vec::new(), shape.into(), element)?;
        self.inputs.push(input.clone());
        Ok(input)
    }

    /// A constant whose `values` are one row. A large one is only read when a network is loaded.
    pub fn constant(
        &mut self,
        shape: &[usize],
        element: Element,
        values: Parameter,
    ) -> Result<Value> {
        let len = ArrayView::whole(shape).len();
        require!(
            [values.rows(), values.columns()] == [1, len],
            "{values:?} does not have the shape {shape:?}"
        );
        self.push(Kind::Constant(values), Vec::new(), shape.into(), element)
    }

    /// A constant.
    pub fn floats(&mut self, shape: &[usize], values: Vec<f32>) -> Result<Value> {
        self.constant(shape, Element::Float, Parameter::vector("constant", values))
    }

    /// A constant of [indices](Element::INDEX). One that does not fit 32 bits becomes the nearest that does.
    pub fn integers(
        &mut self,
        shape: &[usize],
        values: impl IntoIterator<Item = i64>,
    ) -> Result<Value> {
        check_size(shape)?;
        self.afford(shape.iter().product(), 0)?;
        let narrow =
            |value: i64| from_integer(value.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
        let values = Parameter::vector("constant", values.into_iter().map(narrow).collect());
        self.constant(shape, Element::INDEX, values)
    }

    /// A constant with no axes.
    pub fn scalar(&mut self, number: f64, element: Element) -> Result<Value> {
        let value =
            if element == Element::Float { number as f32 } else { from_integer(number as i32) };
        self.constant(&[], element, Parameter::vector("number", vec![value]))
    }

    /// Whether it is the same for every item.
    pub fn is_constant(&self, value: &Value) -> bool {
        matches!(self.nodes[value.node].kind, Kind::Constant(_))
    }

    /// A short constant's values, in C order.
    pub fn numbers_of(&self, value: &Value) -> Result<Vec<f64>> {
        require!(value.len() <= LONGEST_LIST, "a list of {} numbers is too long", value.len());
        let number = |it: f32| {
            if value.element == Element::Float { it.into() } else { to_integer(it).into() }
        };
        Ok(self.read(value)?.into_iter().map(number).collect())
    }

    pub(crate) fn parameter_of(&self, value: &Value) -> Result<&Parameter> {
        match &self.nodes[value.node].kind {
            Kind::Constant(values) => Ok(values),
            _ => {
                Err(Error::Misfit("an array that must be a constant depends on the inputs".into()))
            }
        }
    }

    pub(crate) fn read(&self, constant: &Value) -> Result<Vec<f32>> {
        let (all, mut values) =
            (self.parameter_of(constant)?.read_all()?, vec![0.0; constant.len()]);
        constant.view.merged().read(&all, 0, &mut values);
        Ok(values)
    }

    /// Makes a run fail with `problem`, if any of these truths holds.
    pub(crate) fn forbid(&mut self, truths: &Value, problem: String) -> Result<()> {
        let any = self.reduce(crate::Binary::Max, truths, &Vec::from_iter(0..truths.rank()))?;
        if truths.is_empty() {
            return Ok(());
        } else if self.is_constant(&any) {
            require!(self.numbers_of(&any)? == [0.0], "{problem}");
        } else {
            self.faults.push((any, problem));
        }
        Ok(())
    }

    /// Computes it at once if all `operands` are constants.
    pub(crate) fn apply(
        &mut self,
        function: Function,
        operands: Vec<Value>,
        element: Element,
    ) -> Result<Value> {
        let shapes = Vec::from_iter(operands.iter().map(Value::shape));
        let Some(shape) = function.shape(&shapes) else {
            return Err(Error::Misfit(format!("the shapes {shapes:?} do not fit")));
        };
        check_size(&shape)?;
        let len: usize = shape.iter().product();
        if len == 0 || !operands.iter().all(|operand| self.is_constant(operand)) {
            return self.push(Kind::Array(function), operands, shape, element);
        }
        let depth = if function == Function::Product { shapes[0][shapes[0].len() - 1] } else { 1 };
        let read = operands.iter().map(|it| it.len().max(self.nodes[it.node].len())).sum();
        self.afford(len, (len * depth).max(read))?;
        let buffers = operands.iter().map(|operand| Ok(self.parameter_of(operand)?.read_all()?));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let views = Vec::from_iter(operands.into_iter().map(|operand| operand.view));
        let kernel = ArrayKernel::new(plainest_isa(), function, &views).expect("the shapes fit");
        let values = kernel.evaluate(&Vec::from_iter(buffers.iter().map(Vec::as_slice)));
        self.constant(&shape, element, Parameter::vector("constant", values))
    }

    fn afford(&mut self, values: usize, work: usize) -> Result<()> {
        self.folded_values = self.folded_values.saturating_add(values);
        self.folded_work = self.folded_work.saturating_add(work);
        require!(
            self.folded_values <= FOLDED_VALUES,
            "the model computes constants of over {FOLDED_VALUES} values"
        );
        require!(
            self.folded_work <= FOLDED_WORK,
            "the model's constants take over {FOLDED_WORK} steps to compute"
        );
        Ok(())
    }

    /// An array with no values is a constant, whatever makes it.
    pub(crate) fn push(
        &mut self,
        kind: Kind,
        inputs: Vec<Value>,
        shape: Vec<usize>,
        element: Element,
    ) -> Result<Value> {
        check_size(&shape)?;
        let view = ArrayView::whole(&shape);
        self.nodes.push(match view.is_empty() {
            true => {
                let nothing = Parameter::new("nothing", [1, 0], Arc::new(Vec::new()));
                Node { kind: Kind::Constant(nothing), inputs: Vec::new(), shape }
            }
            false => Node { kind, inputs, shape },
        });
        Ok(Value { node: self.nodes.len() - 1, view, element })
    }

    /// Whether it is all of its node's values, in their order.
    pub(crate) fn is_whole(&self, value: &Value) -> bool {
        value.view.is_whole(self.nodes[value.node].len())
    }
}
