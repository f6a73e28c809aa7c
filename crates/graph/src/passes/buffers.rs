//! Plans memory: which tensors take turns in one buffer.

use crate::{Graph, Node, NodeId};

/// Numbers the buffers of each device. One that is not kept is reused once its last reader has run,
/// so a node never shares a buffer with what it reads. `fits(first, node)` says whether the buffer
/// that was made for `first` can hold `node`.
pub(super) fn assign(graph: &mut Graph, order: &[NodeId], fits: impl Fn(&Node, &Node) -> bool) {
    let nodes = &mut graph.nodes;
    let mut reads_left = vec![0usize; nodes.len()];
    order.iter().flat_map(|&id| &nodes[id].inputs).for_each(|&input| reads_left[input] += 1);

    // Here a buffer goes by the first node that had it.
    let (mut firsts, mut free) = (Vec::from_iter(0..nodes.len()), Vec::<NodeId>::new());
    let mut counts = vec![0; order.iter().map(|&id| nodes[id].device + 1).max().unwrap_or(0)];
    for &id in order {
        let node = &nodes[id];
        // Of equal ones, the last that was freed is the likeliest to be in a cache.
        let fitting = (0..free.len())
            .rev()
            .filter(|&at| nodes[free[at]].device == node.device && fits(&nodes[free[at]], node));
        nodes[id].buffer = match fitting.min_by_key(|&at| nodes[free[at]].shape.values()) {
            Some(at) if node.columns() > 0 && !node.kept => {
                firsts[id] = free.remove(at);
                nodes[firsts[id]].buffer
            }
            _ => {
                counts[node.device] += 1;
                counts[node.device] - 1
            }
        };
        for &input in &nodes[id].inputs {
            reads_left[input] -= 1;
            if reads_left[input] == 0 && !nodes[input].kept {
                free.push(firsts[input]);
            }
        }
    }
}
