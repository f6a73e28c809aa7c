//! Moves a gather up past the nodes that only it needs, so that they compute only its rows.
//!
//! A prefill wants the logits of its last token alone. So its last layer writes every row to the KV
//! cache, and does the rest for one.

use std::collections::BTreeMap;

use super::{Readers, order};
use crate::op::Op;
use crate::{Graph, Node, NodeId};

pub(super) fn hoist(graph: &mut Graph) {
    for id in order(graph) {
        let Node { op: Op::Gather, ref inputs, shape, .. } = graph.nodes[id] else { continue };
        if shape.batch <= graph.nodes[inputs[0]].shape.batch {
            narrow(graph, id, &only_for(graph, id));
        }
    }
}

/// The nodes whose other rows nothing needs, readers first.
fn only_for(graph: &Graph, gather: NodeId) -> Vec<NodeId> {
    let (Readers(readers), mut found) = (Readers::of(graph), Vec::new());
    for id in order(graph).into_iter().rev() {
        let is_read_by_rows = |&reader: &NodeId| {
            let node = &graph.nodes[reader];
            let by_rows = if reader == gather { 1 } else { row_inputs(node) };
            (reader == gather || found.contains(&reader)) && !node.inputs[by_rows..].contains(&id)
        };
        let node = &graph.nodes[id];
        if !node.is_root && row_inputs(node) > 0 && readers[id].iter().all(is_read_by_rows) {
            found.push(id);
        }
    }
    found
}

/// How many of its first inputs a node takes row by row.
fn row_inputs(node: &Node) -> usize {
    match node.op {
        Op::Embed(_)
        | Op::MatMul(_)
        | Op::RmsNorm(_)
        | Op::RopeAngles(_)
        | Op::Rope(_)
        | Op::Route(_)
        | Op::Experts(_)
        | Op::Add
        | Op::Bias(_)
        | Op::Relu
        | Op::Gated(_)
        | Op::Scale(_)
        | Op::SoftCap(_)
        | Op::Shuffle(_)
        | Op::Columns(_) => node.inputs.len(),
        Op::Attention(_) => 2,
        _ => 0,
    }
}

fn narrow(graph: &mut Graph, gather: NodeId, nodes: &[NodeId]) {
    let Some(&last) = nodes.first() else { return };
    let Node { rows, shape, ref inputs, .. } = graph.nodes[gather];
    let (indices, mut gathered) = (inputs[1], BTreeMap::new());
    let with_fewer_rows = |node: &mut Node| (node.rows, node.shape.batch) = (rows, shape.batch);
    for &id in nodes.iter().rev() {
        for at in 0..row_inputs(&graph.nodes[id]) {
            let (input, stage) = (graph.nodes[id].inputs[at], graph.nodes[id].stage);
            if !nodes.contains(&input) {
                graph.nodes[id].inputs[at] = *gathered.entry(input).or_insert_with(|| {
                    let mut node = graph.nodes[input].sibling(Op::Gather, vec![input, indices]);
                    node.stage = stage.or(graph.nodes[indices].stage);
                    with_fewer_rows(&mut node);
                    graph.append(node)
                });
            }
        }
        with_fewer_rows(&mut graph.nodes[id]);
    }
    // The gather has nothing left to do, but its number may be the caller's handle.
    let Node { op, inputs, stage, .. } = graph.nodes[last].clone();
    let node = &mut graph.nodes[gather];
    (node.op, node.inputs, node.stage) = (op, inputs, stage);
}
