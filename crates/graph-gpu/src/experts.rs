//! The launches of a mixture of experts. Each row is multiplied with each of its experts apart, by the
//! product for one token.

use graph::op::{Experts, Routing};
use graph::{Node, NodeId};

use crate::loaded::{GpuMatrix, stride};
use crate::lowering::{Lowering, Rowwise, gate_numbers};
use crate::products::Prepared;
use crate::weights::Layout;
use crate::{Driver, Kernel, Product};

/// Of one expert on a GPU. Zeros fill them up to whole blocks of outputs.
pub(crate) fn weight_rows(experts: &Experts) -> usize {
    experts.outputs.len().next_multiple_of(Experts::BLOCK) * experts.weights.len()
}

/// In a row of the prepared input.
fn input_slabs(experts: &Experts) -> usize {
    let slabs = Layout::new(experts.format(), experts.inputs()).slabs;
    if experts.combines { slabs * experts.chosen } else { slabs }
}

/// For the prepared input, and for the products that are yet to be combined.
pub(crate) fn scratch_words(node: &Node, experts: &Experts) -> [usize; 2] {
    let products = if experts.combines { experts.chosen * weight_rows(experts) } else { 0 };
    [input_slabs(experts) * 32, products].map(|words| words.saturating_mul(node.shape.batch))
}

impl<D: Driver> Lowering<'_, D> {
    pub fn route(&mut self, id: NodeId, &Routing { chosen, normalises, .. }: &Routing) {
        let node = &self.loaded.nodes[&id];
        let scores = self.input(node, 0);
        let buffers = [scores.buffer, self.loaded.constants[&id], node.buffer];
        self.launch(
            Kernel::Route,
            self.rows(node),
            &buffers,
            &[scores.columns(), chosen, normalises.into()],
        );
    }

    pub fn experts(
        &mut self,
        id: NodeId,
        experts @ &Experts { chosen, combines, gate, .. }: &Experts,
    ) {
        let (node, GpuMatrix { layout, levels, parts }) =
            (&self.loaded.nodes[&id], &self.loaded.matrices[&id]);
        let Product { kernel, form, tile } = self.driver.product(layout.format, 1);
        self.have_prepared(
            node,
            Prepared { node: node.inputs[0], form, slabs: input_slabs(experts) },
        );

        let (pairs, own_rows, routes) =
            (self.rows(node) * chosen, weight_rows(experts), self.input(node, 1).buffer);
        let (input, bias) = (self.loaded.prepared, self.loaded.constants.get(&id).copied());
        let results = if combines { self.loaded.partials } else { node.buffer };
        for (rows, weights) in parts {
            let sizes = [rows.len(), layout.slabs, rows.start, pairs, stride(node)];
            let (switches, mixture) =
                ([bias.is_some().into(), 0, 0], [chosen, own_rows, combines.into()]);
            let numbers = [&sizes[..], &switches, &gate_numbers(gate), &mixture, levels];
            let buffers = [*weights, input, bias.unwrap_or(input), routes, results];
            self.launch(kernel, pairs * own_rows / tile[1], &buffers, &numbers.concat());
        }
        if combines {
            self.rowwise(node, Rowwise::Combine, (results, own_rows), routes, &[chosen]);
        }
    }
}
