//! Has the write to a KV cache take its heads straight from a stacked product, and apply their
//! norms and RoPE on the way.

use super::{Readers, order};
use crate::Graph;
use crate::op::Op;

pub(super) fn fuse(graph: &mut Graph) {
    let readers = Readers::of(graph);
    for id in order(graph) {
        let Op::StoreKv(plain) = &graph.nodes[id].op else { continue };
        if !plain.is_plain() {
            continue;
        }
        let (mut store, mut inputs) = (plain.clone(), graph.nodes[id].inputs.clone());
        let absorbed = |input| readers.can_absorb(graph, id, input).then(|| &graph.nodes[input]);

        // From the last step back to the first.
        if let [Some(queries), Some(keys)] = [inputs[0], inputs[1]].map(absorbed)
            && let (&Op::Rope(first), &Op::Rope(second)) = (&queries.op, &keys.op)
            && [first, second] == [store.cache.head_dim; 2]
            && let angles = queries.inputs[1]
            && angles == keys.inputs[1]
        {
            (inputs[0], inputs[1], store.rope) = (queries.inputs[0], keys.inputs[0], true);
            inputs.push(angles);
        }
        for (at, input) in inputs[..3].iter_mut().enumerate() {
            if let Some(node) = absorbed(*input)
                && let Op::RmsNorm(norm) = &node.op
                && norm.gains.columns() == store.cache.head_dim
            {
                (*input, store.norms[at]) = (node.inputs[0], Some(norm.clone()));
            }
            if let Some(node) = absorbed(*input)
                && let Op::Columns(first) = node.op
            {
                (*input, store.first_columns[at]) = (node.inputs[0], first);
            }
        }
        (graph.nodes[id].op, graph.nodes[id].inputs) = (Op::StoreKv(store), inputs);
    }
}
