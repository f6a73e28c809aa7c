//! A graph as text: a line for each node, in the order in which they run.

use std::fmt::{self, Formatter};

use conv::{Activation, Layout};

use crate::node::HOST;
use crate::op::{Epilogue, Matrix, Op, StoreKv};
use crate::{Graph, Node, NodeId, Parameter, passes};

/// Such as `%2 = matmul %1, up, + bias: f32[r0, 8]`, where `r0` is the first [`Rows`](crate::Rows).
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Listing { graph: self, is_planned: false }.fmt(f)
    }
}

pub(crate) struct Listing<'a> {
    pub graph: &'a Graph,
    /// Whether to show each node's device and buffer.
    pub is_planned: bool,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (nodes, order) = (&self.graph.nodes, passes::order(self.graph));
        let mut lines = vec![0; nodes.len()];
        order.iter().enumerate().for_each(|(line, &id)| lines[id] = line);
        for (line, node) in order.iter().map(|&id| &nodes[id]).enumerate() {
            let inputs = node.inputs.iter().map(|&input: &NodeId| format!("%{}", lines[input]));
            let arguments = Vec::from_iter(inputs.chain(settings(&node.op))).join(", ");
            let call = format!("{} {arguments}", node.op.name());
            if let Op::Send(_) = node.op {
                writeln!(f, "{call}")?;
                continue;
            }
            write!(f, "%{line} = {}: {}", call.trim_end(), tensor(node))?;
            match (self.is_planned, node.device) {
                (false, _) => writeln!(f)?,
                (true, HOST) => writeln!(f, " in host buffer {}", node.buffer)?,
                (true, device) => writeln!(f, " in device {device} buffer {}", node.buffer)?,
            }
        }
        Ok(())
    }
}

fn tensor(Node { element, rows, shape, layout, .. }: &Node) -> String {
    let pixels = match (shape.height, shape.width) {
        (1, 1) => String::new(),
        (height, width) => format!(", {height}, {width}"),
    };
    let axes = match layout {
        Layout::ChannelsFirst => format!(", {}{pixels}", shape.channels),
        Layout::ChannelsLast => format!("{pixels}, {}", shape.channels),
    };
    format!("{}[r{}{axes}]", element.escape_ascii(), rows.0)
}

fn settings(op: &Op) -> Vec<String> {
    match op {
        Op::Send(channel) => vec![format!("to {}, tag {}", channel.peer, channel.tag.id())],
        Op::Receive(channel) => vec![format!("from {}, tag {}", channel.peer, channel.tag.id())],
        Op::Embed(table) => vec![matrix(table)],
        Op::MatMul(matmul) if matmul.gate.is_some() => {
            vec![matrix(&matmul.weights), "gated".into()]
        }
        Op::Experts(experts) => {
            let part = (experts.outputs.len() < experts.all_outputs())
                .then(|| format!("{:?}", experts.outputs));
            [names(&experts.weights)]
                .into_iter()
                .chain(part)
                .chain(experts.gate.map(|_| "gated".into()))
                .collect()
        }
        Op::Attention(attention) => {
            Vec::from_iter(attention.scoring.window.map(|it| format!("window {it}")))
        }
        Op::CausalConvolution(layer) => vec![layer.taps.name().into()],
        Op::Scale(number) | Op::SoftCap(number) => vec![number.to_string()],
        Op::MatMul(matmul) => followed_by(matrix(&matmul.weights), &matmul.epilogue),
        Op::Convolution(convolution) => {
            let gated = if convolution.is_gated { ", gated" } else { "" };
            followed_by(format!("{}{gated}", convolution.filters.name()), &convolution.epilogue)
        }
        Op::RmsNorm(norm) => vec![norm.gains.name().into()],
        Op::Bias(bias) => vec![bias.name().into()],
        Op::Columns(first) => vec![format!("from {first}")],
        Op::StoreKv(StoreKv { first_columns, norms, rope, .. }) => {
            let columns = (*first_columns != [0; 3]).then(|| format!("from {first_columns:?}"));
            let norms = norms.iter().flatten().map(|norm| norm.gains.name().into());
            columns.into_iter().chain(norms).chain(rope.then(|| "rope".into())).collect()
        }
        _ => Vec::new(),
    }
}

fn matrix(matrix: &Matrix) -> String {
    match matrix {
        Matrix::Stacked(parts) => names(parts),
        Matrix::Packed(weights) => format!("packed {}", weights.format()),
    }
}

fn followed_by(
    weights: String,
    Epilogue { bias, residual, activation, curve }: &Epilogue,
) -> Vec<String> {
    let steps = [
        Some(weights),
        (!bias.is_empty()).then(|| format!("+ {}", names(bias))),
        residual.then(|| "+ residual".into()),
        (*activation != Activation::Identity).then(|| format!("{activation:?}").to_lowercase()),
        curve.map(|curve| format!("{curve:?}").to_lowercase()),
    ];
    steps.into_iter().flatten().collect()
}

fn names(parameters: &[Parameter]) -> String {
    Vec::from_iter(parameters.iter().map(Parameter::name)).join("|")
}
