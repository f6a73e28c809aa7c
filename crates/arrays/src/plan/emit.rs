//! From a plan to a graph.
//!
//! A layer needs its input cut into *rows*: images, or the vectors along the last axis. A function of
//! arrays reads any tensor, and cuts its result as a layer after it wants.

use graph::array::Function;
use graph::{Graph, Parameter, Rows, Source, Tensor};

use super::Plan;
use crate::error::Result;
use crate::layers::Layer;
use crate::trace::{Kind, Node};
use crate::{Binary, Curve, Trace, Unary, Value};

/// Channels, height and width.
type Row = [usize; 3];

/// A graph has no tensor for an empty array.
pub(crate) struct Ends {
    pub items: Rows,
    pub inputs: Vec<Option<Tensor<f32>>>,
    /// The outputs, and then the faults.
    pub roots: Vec<Option<Tensor<f32>>>,
}

/// A step that the graph will fuse into the layer before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Epilogue {
    /// The layer's result is this operand.
    Residual(usize),
    Relu,
}

impl Trace {
    /// For each node.
    pub(crate) fn epilogues(&self, readers: &[usize]) -> Vec<Option<Epilogue>> {
        let mut all = Vec::<Option<Epilogue>>::new();
        for node in &self.nodes {
            let is_own = |value: &Value| readers[value.node] == 1 && self.is_whole(value);
            let is_layer = |value: &Value| {
                is_own(value)
                    && matches!(
                        self.nodes[value.node].kind,
                        Kind::Linear(_) | Kind::Convolution(..)
                    )
            };
            let has_residual = |x: &Value| {
                is_own(x) && matches!(all.get(x.node), Some(Some(Epilogue::Residual(_))))
            };
            let sum = node
                .as_binary(Binary::Add)
                .filter(|both| !both.iter().any(|it| self.is_constant(it)));
            let residual =
                sum.and_then(|both| both.into_iter().position(is_layer)).map(Epilogue::Residual);
            let rectified = node.as_unary(Unary::Curve(Curve::RELU));
            all.push(
                residual.or(rectified
                    .filter(|x| is_layer(x) || has_residual(x))
                    .map(|_| Epilogue::Relu)),
            );
        }
        all
    }
}

impl Node {
    /// How it wants its first input cut, and how its own result is, unless it does not mind.
    fn rows(&self) -> Option<[Row; 2]> {
        let row = |shape: &[usize]| match self.kind {
            Kind::Linear(_) => Some([*shape.last()?, 1, 1]),
            Kind::Convolution(..) | Kind::MaxPool(_) | Kind::GlobalAveragePool => {
                shape.last_chunk().copied()
            }
            _ => None,
        };
        Some([row(&self.inputs.first()?.shape())?, row(&self.shape)?])
    }
}

impl Plan {
    pub(crate) fn emit(&self, graph: &mut Graph, most_items: usize) -> Result<Ends> {
        let (trace, items) = (&self.trace, graph.rows(most_items));
        let epilogues = trace.epilogues(&self.readers);
        let is_live =
            |&id: &usize| self.readers[id] > 0 || matches!(trace.nodes[id].kind, Kind::Input);
        let live = Vec::from_iter((0..trace.nodes.len()).filter(is_live));

        let mut wanted = vec![None; trace.nodes.len()];
        for &id in live.iter().rev() {
            let node = &trace.nodes[id];
            let (input, row) = match (node.rows(), epilogues[id]) {
                (Some([row, _]), _) => (&node.inputs[0], Some(row)),
                (_, Some(Epilogue::Residual(at))) => {
                    (&node.inputs[1 - at], trace.nodes[node.inputs[at].node].rows().map(|it| it[1]))
                }
                _ => continue,
            };
            if trace.is_whole(input) {
                wanted[input.node] = row;
            }
        }

        let mut emitter = Emitter { trace, graph, items, tensors: vec![None; trace.nodes.len()] };
        for id in live {
            let row = wanted[id].or(emitter.row_of_source(&trace.nodes[id]));
            let row = row.unwrap_or(match trace.nodes[id].shape[..] {
                // The graph may give images another layout.
                [_, ref channels @ .., height, width] if !channels.is_empty() => {
                    [channels.iter().product(), height, width]
                }
                _ => [trace.nodes[id].len(), 1, 1],
            });
            emitter.tensors[id] = emitter.node(&trace.nodes[id], epilogues[id], row)?;
        }
        let inputs =
            trace.inputs.iter().map(|it| emitter.tensors[it.node].map(|it| it.0)).collect();
        let roots = self.roots.iter().map(|root| emitter.keep(root)).collect::<Result<_>>()?;
        Ok(Ends { items, inputs, roots })
    }
}

struct Emitter<'a> {
    trace: &'a Trace,
    graph: &'a mut Graph,
    items: Rows,
    /// For each node that is no constant.
    tensors: Vec<Option<(Tensor<f32>, Row)>>,
}

impl Emitter<'_> {
    /// An elementwise step that is cut as its layer is can be fused into that.
    fn row_of_source(&self, node: &Node) -> Option<Row> {
        let is_map = matches!(node.kind, Kind::Array(Function::Map(_)));
        let source = node.inputs.first().filter(|it| is_map && self.trace.is_whole(it))?;
        Some(self.tensors[source.node]?.1)
    }

    /// The result is cut into this `row`, if the node does not mind.
    fn node(
        &mut self,
        node: &Node,
        epilogue: Option<Epilogue>,
        row: Row,
    ) -> Result<Option<(Tensor<f32>, Row)>> {
        let made = |this: &Self, at: usize| {
            this.tensors[node.inputs[at].node].expect("a layer has made it")
        };
        Ok(Some(match (&node.kind, epilogue, node.rows()) {
            (Kind::Constant(_), ..) => return Ok(None),
            (Kind::Input, ..) => {
                let rows = self
                    .graph
                    .rows_for_each(self.items, node.len() / row.iter().product::<usize>());
                (self.graph.input_images(rows, row), row)
            }
            (_, Some(Epilogue::Relu), _) => (self.graph.relu(made(self, 0).0), made(self, 0).1),
            (_, Some(Epilogue::Residual(at)), _) => {
                let (sums, row) = made(self, at);
                let residual = self.cut(&node.inputs[1 - at], row)?;
                (self.graph.add(sums, residual)?, row)
            }
            (Kind::Array(function), ..) => (self.array(function.clone(), &node.inputs, row)?, row),
            (kind, _, rows) => {
                let [taken, own] = rows.expect("all others are layers");
                let x = self.cut(&node.inputs[0], taken)?;
                (self.layer(kind, x)?, own)
            }
        }))
    }

    fn layer(&mut self, kind: &Kind, x: Tensor<f32>) -> Result<Tensor<f32>> {
        let (sums, Layer { bias, .. }) = match kind {
            Kind::Linear(layer) => (self.graph.matmul(x, layer.weights())?, layer),
            &Kind::Convolution(ref layer, taps, geometry) => {
                (self.graph.convolve(x, layer.weights(), taps, geometry)?, layer)
            }
            &Kind::MaxPool(pooling) => return Ok(self.graph.max_pool(x, pooling)?),
            _ => return Ok(self.graph.global_average_pool(x)?),
        };
        match bias.is_empty() {
            true => Ok(sums),
            false => Ok(self.graph.add_bias(sums, Parameter::vector("bias", bias.clone()))?),
        }
    }

    fn array(&mut self, function: Function, operands: &[Value], row: Row) -> Result<Tensor<f32>> {
        let operands = operands.iter().map(|operand| {
            let source = match self.tensors[operand.node] {
                Some((tensor, _)) => Source::Tensor(tensor),
                None => Source::Constant(self.trace.parameter_of(operand)?.clone()),
            };
            Ok((operand.view.clone(), source))
        });
        let operands = operands.collect::<Result<_>>()?;
        Ok(self.graph.array(self.items, function, operands, row)?)
    }

    /// By a copy, unless it is so already.
    fn cut(&mut self, value: &Value, row: Row) -> Result<Tensor<f32>> {
        match self.tensors[value.node] {
            Some((tensor, own)) if own == row && self.trace.is_whole(value) => Ok(tensor),
            _ => self.array(Function::Map(Vec::new()), std::slice::from_ref(value), row),
        }
    }

    fn keep(&mut self, value: &Value) -> Result<Option<Tensor<f32>>> {
        if value.is_empty() {
            return Ok(None);
        }
        let own = self.tensors[value.node].filter(|_| self.trace.is_whole(value));
        let tensor = self.cut(value, own.map_or([value.len(), 1, 1], |it| it.1))?;
        Ok(Some(self.graph.keep(tensor)))
    }
}
