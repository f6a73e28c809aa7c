//! Functions of arrays. Their tiles lie within an item, whatever the node's own rows are.

use cpu_kernels::Isa;

use super::memory::Slot;
use crate::array::{ArrayKernel, ArrayOp};
use crate::host::{Kernel, Tiling};
use crate::{Error, Node, NodeId};

enum Buffer {
    Input(NodeId),
    Constant(Vec<f32>),
}

/// With the node's tensor as the kernel sees it: a row for each item.
pub(super) fn kernel(isa: Isa, node: &Node, op: &ArrayOp) -> Result<(Kernel, Slot), Error> {
    let views = Vec::from_iter(op.operands.iter().map(|operand| operand.0.clone()));
    let array =
        ArrayKernel::new(isa, op.function.clone(), &views).expect("the graph has checked it");
    let mut inputs = node.inputs.iter();
    let buffers = op.operands.iter().map(|(_, constant)| match constant {
        Some(constant) => constant.read_all().map(Buffer::Constant),
        None => Ok(Buffer::Input(*inputs.next().expect("each other operand has one"))),
    });
    let (buffers, items) = (buffers.collect::<Result<Vec<_>, _>>()?, op.items);

    let (columns, capacity) = (array.len(), node.shape.values() / array.len());
    let tiling = Tiling { rows: 1, columns: array.tile_len(), scratch_len: array.scratch_len() };
    let kernel = Kernel::new(tiling, move |inputs, mut tile, scratch| {
        let first = tile.columns().start;
        for (item, values) in tile.rows_mut() {
            let buffer = |at: usize| match &buffers[at] {
                Buffer::Constant(values) => &values[..],
                &Buffer::Input(input) => {
                    let all = inputs.of::<f32>(input).all();
                    let len = all.len() / inputs.count(items);
                    &all[item * len..][..len]
                }
            };
            array.fill(&buffer, first, values, scratch);
        }
    });
    Ok((kernel, Slot { rows: items, capacity, columns, ..Slot::of(node) }))
}
