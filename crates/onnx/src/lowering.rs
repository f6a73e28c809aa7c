//! Takes a graph's nodes through their operators, in order.

use std::collections::{HashMap, HashSet};

use arrays::{Trace, Value};

use crate::call::Call;
use crate::error::{Outcome, require};
use crate::proto::{Graph, Node};
use crate::{Model, operators};

pub(crate) struct Lowering<'m, 't> {
    model: &'m Model,
    trace: &'t mut Trace,
    values: HashMap<&'m str, Value>,
    /// For each output of a node, in their order.
    pub extents: Vec<Extent>,
}

/// How a value depends on the size of the batch shows whether items are kept apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// None for a constant.
    pub len: Option<usize>,
    /// How many values each result depends on, where the result's own length does not show that.
    pub span: usize,
}

impl<'m, 't> Lowering<'m, 't> {
    pub fn new(model: &'m Model, trace: &'t mut Trace) -> Self {
        Self { model, trace, values: HashMap::new(), extents: Vec::new() }
    }

    pub fn run(&mut self, inputs: &[Value], outputs: &[usize]) -> Outcome<Vec<Value>> {
        let model = self.model;
        let (declared, given) = (model.inputs(), inputs.len());
        require!(
            given == declared.len(),
            "it has {} input(s), and was given {given}",
            declared.len()
        );
        self.values.extend(declared.iter().map(|input| &*input.name).zip(inputs.iter().cloned()));
        self.graph(
            &model.graph,
            Vec::from_iter(outputs.iter().map(|&at| &*model.outputs()[at].name)),
        )
    }

    fn graph(&mut self, graph: &'m Graph, wanted: Vec<&'m str>) -> Outcome<Vec<Value>> {
        let (mut needed, mut nodes) =
            (HashSet::<&str>::from_iter(wanted.iter().copied()), Vec::new());
        for node in graph.nodes.iter().rev() {
            if node.outputs.iter().any(|output| !output.is_empty() && needed.contains(&**output)) {
                needed.extend(names_read_by(node));
                nodes.push(node);
            }
        }
        for tensor in graph.initializers.iter().filter(|tensor| needed.contains(&*tensor.name)) {
            self.values.insert(&tensor.name, self.model.stores.constant(self.trace, tensor)?);
        }
        for node in nodes.into_iter().rev() {
            let name = if node.name.is_empty() { &node.outputs[0] } else { &node.name };
            let context = format!("the node {} ({})", name.escape_debug(), node.operator);
            let is_needed = |name: &String| !name.is_empty() && needed.contains(&**name);
            let count = node.outputs.iter().rposition(is_needed).map_or(0, |last| last + 1);
            self.node(node, count, &context).map_err(|problem| format!("{context}: {problem}"))?;
        }
        wanted.into_iter().map(|name| self.value(name)).collect()
    }

    /// Its first `count` outputs are needed.
    fn node(&mut self, node: &'m Node, count: usize, context: &str) -> Outcome<()> {
        let inputs =
            node.inputs.iter().map(|name| (!name.is_empty()).then(|| self.value(name)).transpose());
        let inputs = inputs.collect::<Outcome<_>>()?;
        let mut call = Call::new(self.model, self.trace, node, inputs, context);
        let (outputs, span) = if node.operator == operators::BRANCH {
            let name = if call.number(0)? == Some(0.0) { "else_branch" } else { "then_branch" };
            let branch = call
                .attribute(name)
                .and_then(|it| it.graph.as_deref())
                .ok_or("it lacks a branch")?;
            (self.graph(branch, branch.outputs.iter().map(|output| &*output.name).collect())?, 0)
        } else {
            let outputs = operators::apply(&mut call)?;
            call.check_attributes()?;
            (outputs, call.span)
        };
        require!(outputs.len() >= count, "its output number {count} is not supported");
        for (name, value) in node.outputs.iter().zip(outputs) {
            self.extents
                .push(Extent { len: (!self.trace.is_constant(&value)).then(|| value.len()), span });
            self.values.insert(name, value);
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Outcome<Value> {
        let missing = || format!("nothing before it makes {}", name.escape_debug()).into();
        self.values.get(name).cloned().ok_or_else(missing)
    }
}

/// A branch may read anything outside it.
fn names_read_by(node: &Node) -> Vec<&str> {
    let inner = node.graphs().flat_map(|graph| {
        graph
            .nodes
            .iter()
            .flat_map(names_read_by)
            .chain(graph.outputs.iter().map(|output| &*output.name))
    });
    node.inputs.iter().map(String::as_str).chain(inner).collect()
}
