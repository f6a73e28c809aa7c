//! The order in which nodes run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Readers;
use crate::node::HOST;
use crate::op::Op;
use crate::{Graph, NodeId};

/// The live nodes, each after what it reads. Of those that are ready, a send goes first, as another
/// rank may be waiting for it, and a receive goes last, as it may have to wait. Inputs go to a device
/// early, so that they do not cut its work into pieces, and a gather comes late, so that it does not
/// part a norm from the product that a GPU fuses it with.
pub(crate) fn order(graph: &Graph) -> Vec<NodeId> {
    let (nodes, Readers(readers)) = (&graph.nodes, Readers::of(graph));
    let urgency = |id: NodeId| match nodes[id].op {
        Op::Input | Op::Send(_) => Reverse((0, id)),
        Op::Copy if nodes[id].device != HOST && nodes[id].kept => Reverse((0, id)),
        Op::Gather => Reverse((2, id)),
        Op::Receive(_) => Reverse((3, id)),
        _ => Reverse((1, id)),
    };
    let mut missing = Vec::from_iter(nodes.iter().map(|node| node.inputs.len()));
    let live = (0..nodes.len()).filter(|&id| nodes[id].is_root || !readers[id].is_empty());
    let mut ready = BinaryHeap::from_iter(live.filter(|&id| missing[id] == 0).map(urgency));
    let mut order = Vec::new();
    while let Some(Reverse((_, id))) = ready.pop() {
        order.push(id);
        for &reader in &readers[id] {
            missing[reader] -= 1;
            if missing[reader] == 0 {
                ready.push(urgency(reader));
            }
        }
    }
    order
}
