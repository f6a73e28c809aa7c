//! Gives each node to a device, and copies the tensors that cross between devices.

use std::collections::BTreeMap;

use super::order;
use crate::Graph;
use crate::node::HOST;
use crate::op::Op;

/// `device_for` says where an operation should run. Copies go through the host, where each tensor
/// keeps its old number, so the caller and its closures find it there.
pub(super) fn place(graph: &mut Graph, device_for: impl Fn(&Op) -> usize) {
    let mut twins = BTreeMap::new();
    for id in order(graph) {
        let mut moved = graph.nodes[id].clone();
        if moved.op.is_transfer() || matches!(moved.op, Op::Host(_)) {
            continue;
        }
        let device = device_for(&moved.op);
        if device == HOST {
            continue;
        }
        for input in &mut moved.inputs {
            *input = *twins.entry((*input, device)).or_insert_with(|| {
                let original = &graph.nodes[*input];
                let mut copy = original.sibling(Op::Copy, vec![*input]);
                // So that an input is only copied when it has changed.
                (copy.device, copy.kept) = (device, matches!(original.op, Op::Input));
                graph.append(copy)
            });
        }
        (moved.device, moved.kept, moved.is_root) = (device, false, false);
        let moved = graph.append(moved);
        twins.insert((id, device), moved);
        (graph.nodes[id].op, graph.nodes[id].inputs) = (Op::Copy, vec![moved]);
    }
}
