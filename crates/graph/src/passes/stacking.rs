//! Joins products of one input, so that it is packed once and the threads meet less often.

use super::{Readers, order};
use crate::op::{Epilogue, Experts, Gate, MatMul, Matrix, Op};
use crate::{Graph, Node, NodeId, Parameter};

/// Makes one gated product of a gate and the two that feed it.
pub(super) fn fuse_gates(graph: &mut Graph) {
    let readers = Readers::of(graph);
    for id in order(graph) {
        let Node { op: Op::Gated(gate), ref inputs, .. } = graph.nodes[id] else { continue };
        let [gates, values] = [0, 1].map(|at| &graph.nodes[inputs[at]]);
        if let Some(op) = gated(gate, gates, values)
            && gates.columns() == values.columns()
            && inputs.iter().all(|&input| readers.can_absorb(graph, id, input))
        {
            (graph.nodes[id].op, graph.nodes[id].inputs) = (op, gates.inputs.clone());
        }
    }
}

fn gated(gate: Gate, gates: &Node, values: &Node) -> Option<Op> {
    if let (Op::Experts(first), Op::Experts(second)) = (&gates.op, &values.op) {
        let kind =
            |it: &Experts| (it.format(), it.biases.len(), it.gate, it.combines, it.all_outputs());
        let are_alike = kind(first) == kind(second)
            && (&first.outputs, &gates.inputs) == (&second.outputs, &values.inputs);
        return (are_alike && first.gate.is_none() && !first.combines).then(|| {
            let weights = [&first.weights[..], &second.weights].concat();
            let biases = [&first.biases[..], &second.biases].concat();
            Op::Experts(Experts { weights, biases, gate: Some(gate), ..first.clone() })
        });
    }
    let [([first], []), ([second], [])] = pair(gates, values)? else { return None };
    let weights = Matrix::Stacked(vec![first.clone(), second.clone()]);
    Some(Op::MatMul(MatMul { weights, gate: Some(gate), epilogue: Epilogue::default() }))
}

/// Makes one product of such as the queries', keys' and values'. Each becomes some of its columns.
pub(super) fn stack_products(graph: &mut Graph) {
    let Readers(readers) = Readers::of(graph);
    for mut products in readers {
        products.sort_unstable();
        while let Some(&first) = products.first() {
            let alike = |&mut id: &mut NodeId| {
                id == first || pair(&graph.nodes[first], &graph.nodes[id]).is_some()
            };
            let group = Vec::from_iter(products.extract_if(.., alike));
            if group.len() > 1 && parts(&graph.nodes[first]).is_some() {
                stack(graph, &group);
            }
        }
    }
}

fn stack(graph: &mut Graph, group: &[NodeId]) {
    let (mut weights, mut epilogue) = (Vec::new(), Epilogue::default());
    for (own, bias) in group.iter().filter_map(|&id| parts(&graph.nodes[id])) {
        weights.extend_from_slice(own);
        epilogue.bias.extend_from_slice(bias);
    }
    let (first, weights) = (&graph.nodes[group[0]], Matrix::Stacked(weights));
    let [outputs, _] = weights.shape();
    let op = Op::MatMul(MatMul { weights, gate: None, epilogue });
    let mut stacked = first.sibling(op, first.inputs.clone());
    stacked.shape.channels = outputs;

    let (stacked, mut first_column) = (graph.append(stacked), 0);
    for &id in group {
        let node = &mut graph.nodes[id];
        (node.op, node.inputs) = (Op::Columns(first_column), vec![stacked]);
        first_column += node.columns();
    }
}

/// A product's weights and its bias.
type Parts<'a> = (&'a [Parameter], &'a [Parameter]);

/// If the two can be one product.
fn pair<'a>(a: &'a Node, b: &'a Node) -> Option<[Parts<'a>; 2]> {
    let both = [parts(a)?, parts(b)?];
    let [first, second] = both.map(|(weights, bias)| (weights[0].format(), bias.is_empty()));
    (first == second && (&a.inputs, a.stage) == (&b.inputs, b.stage)).then_some(both)
}

fn parts(node: &Node) -> Option<Parts<'_>> {
    match &node.op {
        Op::MatMul(MatMul { weights: Matrix::Stacked(weights), gate: None, epilogue })
            if epilogue.ends_at_bias() =>
        {
            Some((weights, &epilogue.bias))
        }
        _ => None,
    }
}
