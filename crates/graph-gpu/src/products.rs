//! The launches that read a matrix, and those that prepare its input.

use graph::op::{MatMul, Norm, Op};
use graph::{Node, NodeId};

use crate::loaded::{GpuMatrix, stride};
use crate::lowering::{Lowering, gate_numbers};
use crate::weights::Layout;
use crate::{Driver, Form, Kernel, Product};

/// A node's tensor, as a product takes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Prepared {
    pub node: NodeId,
    pub form: Form,
    pub slabs: usize,
}

/// Tensor cores take so many slabs at a step.
const INTERLEAVED_SLABS: usize = 4;

/// Floats take the most.
pub(crate) fn prepared_words(node: &Node, MatMul { weights, .. }: &MatMul) -> usize {
    let slabs = Layout::new(weights.format(), weights.shape()[1]).slabs;
    node.shape.batch.saturating_mul(slabs.next_multiple_of(INTERLEAVED_SLABS) * 32)
}

impl<D: Driver> Lowering<'_, D> {
    pub fn embed(&mut self, id: NodeId) {
        let (node, GpuMatrix { layout, levels, parts }) =
            (&self.loaded.nodes[&id], &self.loaded.matrices[&id]);
        let (tokens, format) = (self.rows(node), Kernel::number_of(layout.format) as usize);
        for (rows, weights) in parts {
            let buffers = [*weights, self.input(node, 0).buffer, node.buffer];
            let sizes = [rows.len(), layout.slabs, rows.start, tokens, stride(node) / 4, format];
            let numbers = [&sizes[..], &[0; 8], levels].concat();
            self.launch_threads(
                Kernel::Embed(layout.format),
                tokens * layout.slabs,
                &buffers,
                &numbers,
            );
        }
    }

    /// If the `next` node is a product with the result, the same launch prepares its input.
    pub fn norm(&mut self, id: NodeId, norm: &Norm, next: Option<NodeId>) {
        let loaded = self.loaded;
        let reader = next.filter(|next| {
            matches!(loaded.nodes[next].op, Op::MatMul(_)) && loaded.nodes[next].inputs[0] == id
        });
        let node = &loaded.nodes[&id];
        let wanted = reader.map(|reader| self.choose(reader).1);
        self.prepare(
            [self.input(node, 0), node],
            Some((loaded.constants[&id], norm.epsilon)),
            wanted,
        );
    }

    pub fn multiply(&mut self, id: NodeId, MatMul { gate, epilogue, .. }: &MatMul) {
        let (node, GpuMatrix { layout, levels, parts }) =
            (&self.loaded.nodes[&id], &self.loaded.matrices[&id]);
        let (Product { kernel, tile, .. }, wanted) = self.choose(id);
        self.have_prepared(node, wanted);
        let (tokens, input, bias) =
            (self.rows(node), self.loaded.prepared, self.loaded.constants.get(&id));
        let residual = if epilogue.residual { self.input(node, 1).buffer } else { input };
        for (rows, weights) in parts {
            let groups = tokens.div_ceil(tile[0]) * rows.len().div_ceil(tile[1]);
            let buffers = [*weights, input, bias.copied().unwrap_or(input), residual, node.buffer];
            let sizes = [rows.len(), layout.slabs, rows.start, tokens, stride(node)];
            let floor = epilogue.activation.floor().to_bits() as usize;
            let switches = [bias.is_some().into(), epilogue.residual.into(), floor];
            let numbers = [&sizes[..], &switches, &gate_numbers(*gate), &[0; 3], levels];
            self.launch(kernel, groups, &buffers, &numbers.concat());
        }
    }

    /// For the first input of a `product`.
    pub fn have_prepared(&mut self, product: &Node, wanted: Prepared) {
        if self.prepared != Some(wanted) {
            self.prepare([self.input(product, 0); 2], None, Some(wanted));
        }
    }

    fn choose(&self, product: NodeId) -> (Product, Prepared) {
        let (node, Layout { format, slabs }) =
            (&self.loaded.nodes[&product], self.loaded.matrices[&product].layout);
        let chosen = self.driver.product(format, self.rows(node));
        let together = if chosen.form == Form::Interleaved { INTERLEAVED_SLABS } else { 1 };
        let slabs = slabs.next_multiple_of(together);
        (chosen, Prepared { node: node.inputs[0], form: chosen.form, slabs })
    }

    /// A `norm` has the buffer of its gains, and its epsilon.
    fn prepare(
        &mut self,
        [source, normed]: [&Node; 2],
        norm: Option<(usize, f32)>,
        wanted: Option<Prepared>,
    ) {
        let (tokens, (gains, epsilon)) = (self.rows(source), norm.unwrap_or((source.buffer, 0.0)));
        let (form, slabs) = wanted.map_or((Form::Floats, 0), |it| (it.form, it.slabs));
        let buffers = [source.buffer, gains, normed.buffer, self.loaded.prepared];
        let (has_norm, epsilon) = (norm.is_some().into(), epsilon.to_bits() as usize);
        // One group would take longer over a row than the product does.
        let quads_each =
            self.driver.threads(Kernel::Prepare) * if form == Form::Interleaved { 4 } else { 1 };
        let idle = self.driver.limits().busy_groups / tokens;
        let parts = (stride(source) / 4 / quads_each).min(idle).max(1);
        let numbers = [tokens, source.columns(), has_norm, epsilon, form as usize, slabs, parts];
        self.launch(Kernel::Prepare, tokens * parts, &buffers, &numbers);
        self.prepared = wanted.or(self.prepared);
    }
}
