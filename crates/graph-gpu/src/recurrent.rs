//! The launches of the layers with a state.

use graph::op::Op;
use graph::{Node, NodeId};

use crate::lowering::Lowering;
use crate::{Driver, Kernel};

/// Its number of cells, and the floats that each has for a column.
pub(crate) fn state_shape(op: &Op) -> Option<[usize; 2]> {
    match op {
        Op::CausalConvolution(layer) => Some([layer.cells, layer.taps.columns() - 1]),
        Op::DeltaRule(rule) => Some([rule.cells, rule.key_dim]),
        _ => None,
    }
}

impl<D: Driver> Lowering<'_, D> {
    /// `own` are the numbers after those of `states.h`.
    pub fn recur(&mut self, kernel: Kernel, id: NodeId, own: &[usize]) {
        let node: &Node = &self.loaded.nodes[&id];
        let [cells, depth] = state_shape(&node.op).expect("it has a state");
        let mut buffers =
            Vec::from_iter((0..node.inputs.len()).map(|at| self.input(node, at).buffer));
        buffers.rotate_right(1);
        buffers.splice(1..1, [self.loaded.constants[&id], self.loaded.states[&id], node.buffer]);

        let most_rows = (self.driver.limits().most_iterations / (2 * depth + 3)).max(1);
        for first in (0..self.rows(node)).step_by(most_rows) {
            let shared = [
                first,
                self.rows(node).min(first.saturating_add(most_rows)),
                node.columns(),
                cells,
                depth,
            ];
            self.launch_threads(kernel, node.columns(), &buffers, &[&shared, own].concat());
        }
    }
}
