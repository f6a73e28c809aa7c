//! A trace that has been fused.

mod emit;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};

use graph::array::Function;
use graph::cpu_kernels::Isa;
use graph::{Graph, Parameter};

pub(crate) use self::emit::Ends;
use crate::error::Result;
use crate::trace::{Kind, Node};
use crate::{Element, Trace, Value};

/// A network's operations, ready to be loaded on any number of processors. Its weights have not been read.
#[derive(Debug)]
pub struct Plan {
    trace: Trace,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The outputs, and then the trace's faults.
    roots: Vec<Value>,
    readers: Vec<usize>,
}

// The weights' storage takes these away. Nothing changes a plan once it is made.
impl UnwindSafe for Plan {}
impl RefUnwindSafe for Plan {}

/// An array that each item brings or gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Port {
    /// For one item.
    pub shape: Vec<usize>,
    /// What it holds.
    pub element: Element,
}

impl Port {
    /// How many it has for one item.
    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Trace {
    /// Only what the `outputs` need is kept.
    pub fn finish(mut self, outputs: Vec<Value>) -> Result<Plan> {
        let port = |value: &Value| Port { shape: value.shape(), element: value.element };
        let (inputs, ports) =
            (self.inputs.iter().map(port).collect(), outputs.iter().map(port).collect());
        let roots =
            Vec::from_iter(outputs.into_iter().chain(self.faults.iter().map(|it| it.0.clone())));
        self.fuse(&roots)?;
        Ok(Plan { readers: self.readers(&roots), trace: self, inputs, outputs: ports, roots })
    }
}

impl Plan {
    /// In the order in which they were traced.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// In the order in which they were given.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The memory that its weights take as they are. A convolution's plan can take several times that.
    pub fn weight_bytes(&self) -> u64 {
        let len = |node: &Node| match &node.kind {
            Kind::Linear(layer) | Kind::Convolution(layer, ..) => layer.view.len(),
            _ => stored(node).map_or(0, Parameter::columns),
        };
        self.live().map(|node| (len(node) * size_of::<f32>()) as u64).sum()
    }

    /// The memory that its tensors take at most, for each item of a batch.
    pub fn bytes_for_an_item(&self) -> Result<u64> {
        let mut graph =
            Graph::new(Isa::available().next().expect("there is always the scalar one"));
        self.emit(&mut graph, 1)?;
        Ok(graph.tensor_bytes())
    }

    /// The multiplications and additions of one item's products, counted as direct convolutions.
    pub fn operations(&self) -> f64 {
        let terms = |node: &Node| {
            let last = |at: usize| node.inputs[at].shape().last().copied().unwrap_or(1) as f64;
            match &node.kind {
                Kind::Linear(layer) | Kind::Convolution(layer, ..) => {
                    (layer.view.len() / layer.outputs()) as f64
                }
                Kind::Array(Function::Product) => last(0),
                Kind::Array(Function::Attention { .. }) => last(1) * (1.0 + last(0) / last(2)),
                _ => 0.0,
            }
        };
        self.live().map(|node| 2.0 * node.len() as f64 * terms(node)).sum()
    }

    /// Tells plans apart by all that bears on their results. It reads every weight.
    pub fn fingerprint(&self) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        (&self.inputs, &self.roots).hash(&mut hasher);
        for node in self.live() {
            format!("{node:?}").hash(&mut hasher);
            if let Some(values) = stored(node) {
                hasher.write(bytemuck::cast_slice(&values.read_all()?));
            }
        }
        Ok(hasher.finish())
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = &String> {
        self.trace.faults.iter().map(|fault| &fault.1)
    }

    fn live(&self) -> impl Iterator<Item = &Node> {
        self.trace.nodes.iter().zip(&self.readers).filter(|it| *it.1 > 0).map(|it| it.0)
    }
}

fn stored(node: &Node) -> Option<&Parameter> {
    match &node.kind {
        Kind::Constant(values) => Some(values),
        Kind::Linear(layer) | Kind::Convolution(layer, ..) => Some(&layer.stored),
        _ => None,
    }
}
