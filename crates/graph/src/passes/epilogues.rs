//! Has products and convolutions add their bias and residual, and apply their activation, while
//! their sums are still in registers or in the cache.

use conv::Activation;

use super::{Readers, order};
use crate::op::{Convolution, Epilogue, MatMul, Op};
use crate::{Graph, Node, NodeId};

pub(super) fn fuse(graph: &mut Graph) {
    let readers = Readers::of(graph);
    for id in order(graph) {
        let node = &graph.nodes[id];
        let fused = (0..node.inputs.len())
            .filter(|&at| readers.can_absorb(graph, id, node.inputs[at]))
            .find_map(|at| extended(&graph.nodes[node.inputs[at]], node, at));
        if let Some((op, inputs)) = fused {
            (graph.nodes[id].op, graph.nodes[id].inputs) = (op, inputs);
        }
    }
}

/// `producer`, with its reader `next` in its epilogue. It is `next`'s input number `at`.
fn extended(producer: &Node, next: &Node, at: usize) -> Option<(Op, Vec<NodeId>)> {
    let (mut op, mut inputs) = (producer.op.clone(), producer.inputs.clone());
    let epilogue: &mut Epilogue = match &mut op {
        Op::MatMul(MatMul { gate: None, epilogue, .. })
        | Op::Convolution(Convolution { epilogue, .. }) => epilogue,
        _ => return None,
    };
    match &next.op {
        Op::Bias(bias) if epilogue.is_empty() => epilogue.bias.push(bias.clone()),
        Op::Add if epilogue.ends_at_bias() => {
            epilogue.residual = true;
            inputs.push(next.inputs[1 - at]);
        }
        Op::Relu => epilogue.activation = Activation::Relu,
        _ => return None,
    }
    Some((op, inputs))
}
