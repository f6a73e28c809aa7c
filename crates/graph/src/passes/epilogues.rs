//! Has products and convolutions add their bias and residual, and apply their activation, while
//! their sums are still in registers or in the cache.

use conv::Activation;

use super::{Readers, order};
use crate::array::{ArrayOp, Function, Step, Unary};
use crate::node::HOST;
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

/// On the CPU, a layer also takes over any activation function. No other device has been
/// asked about that, so this comes after placing.
pub(super) fn fuse_on_host(graph: &mut Graph) {
    let readers = Readers::of(graph);
    for id in order(graph) {
        let node = &graph.nodes[id];
        if let Op::Array(ArrayOp { function: Function::Map(steps), operands, items }) = &node.op
            && let (&[Step::Unary(Unary::Curve(curve))], &[input]) = (&steps[..], &node.inputs[..])
            && let producer = &graph.nodes[input]
            && [node.device, producer.device] == [HOST; 2]
            && (node.rows, node.shape) == (producer.rows, producer.shape)
            && operands[0].0.is_whole(node.shape.values() / graph.capacities[items.0])
            && readers.can_absorb(graph, id, input)
            && let mut op = producer.op.clone()
            && let Some(epilogue) = open_epilogue(&mut op)
        {
            epilogue.curve = Some(curve);
            (graph.nodes[id].op, graph.nodes[id].inputs) = (op, producer.inputs.clone());
        }
    }
}

/// Nothing can follow its curve.
fn open_epilogue(op: &mut Op) -> Option<&mut Epilogue> {
    match op {
        Op::MatMul(MatMul { gate: None, epilogue, .. })
        | Op::Convolution(Convolution { epilogue, .. }) => {
            epilogue.curve.is_none().then_some(epilogue)
        }
        _ => None,
    }
}

/// `producer`, with its reader `next` in its epilogue. It is `next`'s input number `at`.
fn extended(producer: &Node, next: &Node, at: usize) -> Option<(Op, Vec<NodeId>)> {
    let (mut op, mut inputs) = (producer.op.clone(), producer.inputs.clone());
    let epilogue = open_epilogue(&mut op)?;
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
