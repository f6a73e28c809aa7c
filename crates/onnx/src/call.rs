//! One node, as its operator sees it.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use arrays::{Trace, Value};

use crate::Model;
use crate::error::{Outcome, require};
use crate::proto::{Attribute, Node};

/// They concern training, or widths of floats that are all computed in 32 bits here.
const HARMLESS: [&str; 7] =
    ["momentum", "ratio", "round_mode", "saturate", "seed", "softmax_precision", "stash_type"];

/// It stands for the trace too, to which the operator adds its work.
pub(crate) struct Call<'m, 't> {
    pub model: &'m Model,
    pub node: &'m Node,
    /// What an error in a run begins with.
    pub context: &'t str,
    /// As an [`Extent`](crate::lowering::Extent) has it.
    pub span: usize,
    trace: &'t mut Trace,
    inputs: Vec<Option<Value>>,
    asked_for: RefCell<Vec<&'static str>>,
}

impl Deref for Call<'_, '_> {
    type Target = Trace;

    fn deref(&self) -> &Trace {
        self.trace
    }
}

impl DerefMut for Call<'_, '_> {
    fn deref_mut(&mut self) -> &mut Trace {
        self.trace
    }
}

impl<'m, 't> Call<'m, 't> {
    pub fn new(
        model: &'m Model,
        trace: &'t mut Trace,
        node: &'m Node,
        inputs: Vec<Option<Value>>,
        context: &'t str,
    ) -> Self {
        Self { model, node, context, span: 0, trace, inputs, asked_for: RefCell::default() }
    }

    pub fn optional(&self, at: usize) -> Option<Value> {
        self.inputs.get(at).cloned().flatten()
    }

    pub fn input(&self, at: usize) -> Outcome<Value> {
        self.optional(at).ok_or_else(|| format!("it lacks its input number {}", at + 1).into())
    }

    pub fn all_inputs(&self) -> Outcome<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|at| self.input(at)).collect()
    }

    /// An input that decides a shape, or is a layer's weights.
    pub fn constant_input(&self, at: usize) -> Outcome<Value> {
        let input = self.input(at)?;
        require!(
            self.is_constant(&input),
            "its input {} must be a constant",
            self.node.inputs[at].escape_debug()
        );
        Ok(input)
    }

    /// Those of such an input, unless it is left out.
    pub fn numbers(&self, at: usize) -> Outcome<Option<Vec<f64>>> {
        self.optional(at).map(|_| Ok(self.numbers_of(&self.constant_input(at)?)?)).transpose()
    }

    pub fn number(&self, at: usize) -> Outcome<Option<f64>> {
        Ok(self.numbers(at)?.and_then(|numbers| numbers.first().copied()))
    }

    /// Later opsets take from an input what earlier ones have in an attribute.
    pub fn list(&self, at: usize, name: &'static str) -> Outcome<Option<Vec<i64>>> {
        let given =
            self.numbers(at)?.map(|numbers| numbers.into_iter().map(|it| it as i64).collect());
        Ok(given.or(self.attribute(name).map(|attribute| attribute.integers.clone())))
    }

    pub fn needed_list(&self, at: usize, name: &'static str) -> Outcome<Vec<i64>> {
        self.list(at, name)?.ok_or_else(|| format!("it lacks its {name}").into())
    }

    pub fn attribute(&self, name: &'static str) -> Option<&'m Attribute> {
        self.asked_for.borrow_mut().push(name);
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &'static str, usual: i64) -> i64 {
        self.attribute(name).map_or(usual, |attribute| attribute.integer)
    }

    /// Off unless it is given.
    pub fn flag(&self, name: &'static str) -> bool {
        self.integer(name, 0) != 0
    }

    pub fn float(&self, name: &'static str, usual: f32) -> f32 {
        self.attribute(name).map_or(usual, |attribute| attribute.float)
    }

    /// One of the `known`, of which the first is the usual.
    pub fn word(&self, name: &'static str, known: &[&'static str]) -> Outcome<&'static str> {
        let Some(Attribute { text, .. }) = self.attribute(name) else { return Ok(known[0]) };
        let found = known.iter().find(|word| word.as_bytes() == text);
        found
            .copied()
            .ok_or_else(|| format!("the {name} {} is not supported", text.escape_ascii()).into())
    }

    /// A later opset's attribute may change the result.
    pub fn check_attributes(&self) -> Outcome<()> {
        let asked_for = self.asked_for.borrow();
        for Attribute { name, .. } in &self.node.attributes {
            let is_known = asked_for.iter().chain(&HARMLESS).any(|known| known == name);
            require!(is_known, "the attribute {} is not supported", name.escape_debug());
        }
        Ok(())
    }
}

/// Lengths, of which a product of two cannot overflow.
pub(crate) fn sizes(numbers: &[i64]) -> Outcome<Vec<usize>> {
    require!(
        numbers.iter().all(|len| (0..=i32::MAX.into()).contains(len)),
        "{numbers:?} cannot be sizes"
    );
    Ok(numbers.iter().map(|&len| len as usize).collect())
}

pub(crate) fn axes_of(x: &Value, numbers: &[i64]) -> Outcome<Vec<usize>> {
    Ok(numbers.iter().map(|&number| x.axis(number)).collect::<Result<_, _>>()?)
}
