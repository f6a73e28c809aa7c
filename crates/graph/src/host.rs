//! Kernels as closures: those of a caller, and those that the CPU makes of operations.

use std::sync::Arc;

use crate::{Element, Inputs, NodeId, Rows, Tensor, Tile};

/// Describes a node for [`Graph::compute`](crate::Graph::compute): its output, what it reads, and
/// how it is cut up.
#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) rows: Rows,
    pub(crate) columns: usize,
    pub(crate) reads: Vec<NodeId>,
    pub(crate) tiling: Tiling,
}

impl Operation {
    /// An operation with an output of this shape, computed one row at a time.
    pub fn new(rows: Rows, columns: usize) -> Self {
        Self { rows, columns, reads: Vec::new(), tiling: Tiling::BY_ROWS }
    }

    /// Lets the kernel read `tensor`, and so orders the node after it.
    pub fn reading<T: Element>(mut self, tensor: Tensor<T>) -> Self {
        self.reads.push(tensor.node);
        self
    }

    /// Cuts the output into tiles of at most this size, which threads share out.
    ///
    /// # Panics
    ///
    /// If either number is zero.
    pub fn in_tiles(self, rows: usize, columns: usize) -> Self {
        assert!(rows > 0 && columns > 0, "a tile cannot be empty");
        Self { tiling: Tiling { rows, columns, ..self.tiling }, ..self }
    }

    /// Gives the kernel at least `len` floats of scratch, whose contents are arbitrary.
    pub fn with_scratch(self, len: usize) -> Self {
        Self { tiling: Tiling { scratch_len: len, ..self.tiling }, ..self }
    }
}

/// The largest tile of an output that one call of a kernel fills, and the floats that it needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub rows: usize,
    pub columns: usize,
    pub scratch_len: usize,
}

impl Tiling {
    pub const BY_ROWS: Self = Self { rows: 1, columns: usize::MAX, scratch_len: 0 };
}

type FillTile = dyn Fn(&Inputs, Tile<u32>, &mut [f32]) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Kernel {
    pub tiling: Tiling,
    pub fill: Arc<FillTile>,
}

impl Kernel {
    pub fn new<T: Element>(
        tiling: Tiling,
        fill: impl Fn(&Inputs, Tile<T>, &mut [f32]) + Send + Sync + 'static,
    ) -> Self {
        Self {
            tiling,
            fill: Arc::new(move |inputs, tile, scratch| fill(inputs, tile.cast(), scratch)),
        }
    }

    /// One that is given the index of a row, and fills it.
    pub fn by_rows<T: Element>(
        fill: impl Fn(&Inputs, usize, &mut [T]) + Send + Sync + 'static,
    ) -> Self {
        Self::new(Tiling::BY_ROWS, move |inputs, mut tile, _| {
            tile.rows_mut().for_each(|(row, output)| fill(inputs, row, output));
        })
    }
}
