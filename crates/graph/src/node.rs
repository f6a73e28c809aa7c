//! One operation, and the tensor that it makes.

use conv::{Layout, TensorShape};

use crate::Rows;
use crate::op::Op;
use crate::tensor::Word;

/// A node's index in its graph. Passes never renumber, so it also names the node's tensor.
pub type NodeId = usize;

/// The device that is the rank's own CPU.
pub(crate) const HOST: usize = 0;

/// A node, as a [`Device`](crate::Device) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What it does.
    pub op: Op,
    /// What it reads, in the order that the operation names.
    pub inputs: Vec<NodeId>,
    /// Which number of rows it has.
    pub rows: Rows,
    /// Of its tensor at the most rows, each of which is one image. A matrix has a channel for each
    /// column, and one pixel.
    pub shape: TensorShape,
    /// Where its tensor lives on its device. Nodes of one number take turns in one buffer, and the
    /// first of them to run is the largest.
    pub buffer: usize,
    pub(crate) element: [u8; 3],
    /// Whether the buffer is the tensor's alone, so that it holds its values between runs.
    pub(crate) kept: bool,
    /// Whether it is wanted even if nothing reads it.
    pub(crate) is_root: bool,
    pub(crate) stage: Option<usize>,
    pub(crate) device: usize,
    /// Only the host is given images that have their channels last.
    pub(crate) layout: Layout,
}

impl Node {
    /// The length of a row.
    pub fn columns(&self) -> usize {
        self.shape.image_values()
    }

    /// Whether it is a product whose input has been through [`Op::Round`].
    pub(crate) fn takes_rounded(&self, nodes: &[Self]) -> bool {
        self.op.product_format().is_some() && nodes[self.inputs[0]].element == u32::NAME
    }

    /// A node with the same kind of tensor, which is wanted only for its readers.
    pub(crate) fn sibling(&self, op: Op, inputs: Vec<NodeId>) -> Self {
        Self { op, inputs, kept: false, is_root: false, ..*self }
    }
}

/// Of a matrix.
pub(crate) fn flat(columns: usize) -> [usize; 3] {
    [columns, 1, 1]
}
