//! Gives each node to a device, and copies the tensors that cross between devices.

use std::collections::BTreeMap;

use super::order;
use crate::node::HOST;
use crate::op::Op;
use crate::{Graph, Node, NodeId};

impl Graph {
    /// Chooses the device of each [stage](Graph::set_stage), by its index among those that the graph
    /// will be given. With `None`, and for an operation that the device lacks, it is the CPU.
    pub fn split_over_devices(&mut self, device_of: impl Fn(usize) -> Option<usize>) {
        let stages = self.nodes.iter().filter_map(|node| node.stage).max().map_or(0, |it| it + 1);
        let number = |stage| device_of(stage).map_or(HOST, |index| index + 1);
        self.stage_devices = Some((0..stages).map(number).collect());
    }
}

/// `has` says whether one of so many `devices`, numbered from 1, has an operation. Copies go through
/// the host, where each tensor keeps its old number, so the caller and its closures find it there.
pub(super) fn place(graph: &mut Graph, devices: usize, has: impl Fn(usize, &Op) -> bool) {
    let can_run = |device, op: &Op| {
        (1..=devices).contains(&device)
            && !(op.is_transfer() || matches!(op, Op::Host(_) | Op::Round))
            && has(device, op)
    };
    let mut placer = Placer { twins: BTreeMap::new(), can_run };
    for id in order(graph) {
        let Node { ref op, stage, .. } = graph.nodes[id];
        let device = match &graph.stage_devices {
            None => (1..=devices).find(|&device| can_run(device, op)),
            Some(chosen) => {
                stage.and_then(|it| chosen.get(it).copied()).filter(|&device| can_run(device, op))
            }
        };
        if let Some(device) = device.filter(|_| !graph.nodes[id].takes_rounded(&graph.nodes)) {
            let moved = placer.compute_on(graph, id, device);
            (graph.nodes[id].op, graph.nodes[id].inputs) = (Op::Copy, vec![moved]);
        }
    }
}

struct Placer<CanRun> {
    /// By a node on the host and a device, the node that has the same tensor there.
    twins: BTreeMap<(NodeId, usize), NodeId>,
    can_run: CanRun,
}

impl<CanRun: Fn(usize, &Op) -> bool> Placer<CanRun> {
    fn compute_on(&mut self, graph: &mut Graph, id: NodeId, device: usize) -> NodeId {
        let mut moved = graph.nodes[id].clone();
        for input in &mut moved.inputs {
            *input = self.twin(graph, *input, device);
        }
        (moved.device, moved.kept, moved.is_root) = (device, false, false);
        let moved = graph.append(moved);
        self.twins.insert((id, device), moved);
        moved
    }

    fn twin(&mut self, graph: &mut Graph, id: NodeId, device: usize) -> NodeId {
        let original = &graph.nodes[id];
        if let Some(&twin) = self.twins.get(&(id, device)) {
            return twin;
        }
        // What has no stage, such as RoPE's angles, is cheaper to compute again than to copy.
        if original.stage.is_none()
            && !original.op.has_state()
            && (self.can_run)(device, &original.op)
        {
            return self.compute_on(graph, id, device);
        }
        let mut copy = original.sibling(Op::Copy, vec![id]);
        // So that an input is only copied when it has changed.
        (copy.device, copy.kept) = (device, matches!(original.op, Op::Input));
        let copy = graph.append(copy);
        self.twins.insert((id, device), copy);
        copy
    }
}
