//! Rewrites of a graph. They know nothing of models, and none but the choice of images' layouts changes a
//! bit of a result on the CPU.
//!
//! A pass changes nodes in place and appends new ones, so the caller's handles stay good. What it
//! leaves unread is dead.

mod attention;
mod buffers;
mod caches;
mod devices;
mod epilogues;
mod gathers;
mod layouts;
mod ranks;
mod schedule;
mod shards;
mod stacking;

use std::collections::BTreeMap;

pub(crate) use self::schedule::order;
pub use self::shards::Shard;
use crate::op::Op;
use crate::{Graph, Node, NodeId};

impl Graph {
    /// Merges nodes, and drops rows early that a gather would drop later. Whatever runs or splits a
    /// graph does this first, so only a listing shows that it was called.
    pub fn fuse(&mut self) {
        epilogues::fuse(self);
        stacking::fuse_gates(self);
        if !self.is_network {
            stacking::stack_products(self);
        }
        attention::fuse(self);
        gathers::hoist(self);
    }

    /// The memory that its tensors take on a GPU, where only those of one shape share a buffer. The CPU
    /// needs no more.
    pub fn tensor_bytes(mut self) -> u64 {
        let order = plan(&mut self, 1, |_, _| true, |a, b| (a.rows, a.shape) == (b.rows, b.shape));
        let tensors = order.iter().map(|&id| &self.nodes[id]);
        let buffers =
            BTreeMap::from_iter(tensors.map(|it| ([it.device, it.buffer], it.shape.values())));
        buffers.values().map(|&values| (values * size_of::<f32>()) as u64).sum()
    }
}

/// All passes within one rank. Returns the order in which the nodes run.
pub(crate) fn plan(
    graph: &mut Graph,
    devices: usize,
    has: impl Fn(usize, &Op) -> bool,
    can_reuse: impl Fn(&Node, &Node) -> bool,
) -> Vec<NodeId> {
    graph.fuse();
    caches::share(graph);
    devices::place(graph, devices, has);
    epilogues::fuse_on_host(graph);
    layouts::choose(graph);
    let order = order(graph);
    buffers::assign(graph, &order, can_reuse);
    order
}

/// For each node, the live nodes that read it, once for each time that they do.
struct Readers(Vec<Vec<NodeId>>);

impl Readers {
    fn of(graph: &Graph) -> Self {
        let mut readers = vec![Vec::new(); graph.nodes.len()];
        let mut unvisited =
            Vec::from_iter((0..readers.len()).filter(|&id| graph.nodes[id].is_root));
        while let Some(reader) = unvisited.pop() {
            for &input in &graph.nodes[reader].inputs {
                if readers[input].is_empty() && !graph.nodes[input].is_root {
                    unvisited.push(input);
                }
                readers[input].push(reader);
            }
        }
        Self(readers)
    }

    /// Whether `reader` can take over the work of its `input`, which nothing else needs.
    fn can_absorb(&self, graph: &Graph, reader: NodeId, input: NodeId) -> bool {
        let node = &graph.nodes[input];
        self.0[input].len() == 1 && !node.is_root && node.stage == graph.nodes[reader].stage
    }
}
