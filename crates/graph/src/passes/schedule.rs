//! The order in which nodes run, and where their tensors live.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::graph::{Action, Node};

/// Buffers start on a cache line.
pub(crate) const LINE_WORDS: usize = 16;

/// Orders the nodes after what they read. Of those that are ready, a send goes first, as another
/// rank may be waiting for it, and a receive goes last, as it may have to wait.
pub(crate) fn order(nodes: &[Node]) -> Vec<usize> {
    let urgency = |node: usize| match nodes[node].action {
        Action::Input | Action::Send(_) => Reverse((0, node)),
        Action::Compute { .. } => Reverse((1, node)),
        Action::Receive(_) => Reverse((2, node)),
    };
    let mut readers = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.reads.iter().for_each(|&read| readers[read].push(index));
    }
    let mut missing: Vec<_> = nodes.iter().map(|node| node.reads.len()).collect();
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&n| missing[n] == 0).map(urgency).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse((_, node))) = ready.pop() {
        order.push(node);
        for &reader in &readers[node] {
            missing[reader] -= 1;
            if missing[reader] == 0 {
                ready.push(urgency(reader));
            }
        }
    }
    order
}

/// Gives each node a range of words. One that is not kept is reused once its last reader has run,
/// so a node's range never overlaps those of the nodes that it reads.
pub(crate) fn buffers(nodes: &[Node], order: &[usize], capacities: &[usize]) -> Vec<Range<usize>> {
    let mut reads_left = vec![0usize; nodes.len()];
    nodes.iter().flat_map(|node| &node.reads).for_each(|&read| reads_left[read] += 1);

    let mut buffers = vec![0..0; nodes.len()];
    let mut free: Vec<Range<usize>> = Vec::new();
    let mut end = 0usize;
    for &index in order {
        let node = &nodes[index];
        let words = (capacities[node.rows.0].checked_mul(node.columns))
            .and_then(|words| words.checked_next_multiple_of(LINE_WORDS))
            .filter(|&words| end.checked_add(words).is_some())
            .expect("the tensors exceed the address space");
        let fitting = (0..free.len()).filter(|&slot| free[slot].len() >= words);
        buffers[index] = match fitting.min_by_key(|&slot| free[slot].len()) {
            Some(slot) if words > 0 && !node.kept => free.swap_remove(slot),
            _ => {
                end += words;
                end - words..end
            }
        };
        for &read in &node.reads {
            reads_left[read] -= 1;
            if reads_left[read] == 0 && !nodes[read].kept {
                free.push(buffers[read].clone());
            }
        }
    }
    buffers
}

#[cfg(test)]
mod tests {
    use comm::{Rank, Tag};
    use cpu_kernels::Isa;

    use crate::Graph;

    #[test]
    fn sends_go_early_and_receives_late() {
        let mut graph = Graph::new(Isa::from_env().unwrap());
        let rows = graph.rows(1);
        let received = graph.receive(Rank(1), Tag::new(0), rows, 1);
        graph.rms_norm(received, vec![1.0], 0.0).unwrap();
        let input = graph.input(rows, 1);
        let first = graph.rms_norm(input, vec![1.0], 0.0).unwrap();
        graph.rms_norm(first, vec![1.0], 0.0).unwrap();
        graph.send(first, Rank(1), Tag::new(0));
        assert_eq!(super::order(&graph.nodes), [2, 3, 5, 4, 0, 1]);
    }

    #[test]
    fn a_chain_takes_turns_in_two_buffers() {
        let mut graph = Graph::new(Isa::from_env().unwrap());
        let rows = graph.rows(2);
        let input = graph.input(rows, 8);
        let last = (0..5).fold(input, |x, _| graph.rms_norm(x, vec![1.0; 8], 0.0).unwrap());
        graph.keep(last);
        let buffers = super::buffers(&graph.nodes, &super::order(&graph.nodes), &graph.capacities);
        assert_eq!(buffers, [0..16, 16..32, 32..48, 16..32, 32..48, 48..64]);
    }
}
