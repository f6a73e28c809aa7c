//! Building a graph.

use comm::{Rank, Tag};
use cpu_kernels::Isa;

use crate::{Element, Inputs, Rows, Tensor, Tile};

/// One rank's part of a computation, ready to be given to an [`Executor`](crate::Executor).
pub struct Graph {
    isa: Isa,
    pub(crate) nodes: Vec<Node>,
    /// The most rows that each [`Rows`] can stand for.
    pub(crate) capacities: Vec<usize>,
    /// Pairs of which the first may never exceed the second.
    pub(crate) subsets: Vec<(Rows, Rows)>,
    pub(crate) scratch_len: usize,
}

/// A node, and the tensor that it makes.
pub(crate) struct Node {
    pub action: Action,
    pub reads: Vec<usize>,
    pub rows: Rows,
    pub columns: usize,
    /// Whether the buffer is the tensor's alone, so that the caller can use it between runs.
    pub kept: bool,
}

pub(crate) enum Action {
    Input,
    Compute { tile_rows: usize, tile_columns: usize, kernel: Box<Kernel> },
    Send(Channel),
    Receive(Channel),
}

pub(crate) type Kernel = dyn Fn(&Inputs, Tile<u32>, &mut [f32]) + Send + Sync;

#[derive(Clone, Copy)]
pub(crate) struct Channel {
    pub peer: Rank,
    pub tag: Tag<u32>,
    pub element: [u8; 3],
}

impl Channel {
    fn new<T: Element>(peer: Rank, tag: Tag<T>) -> Self {
        Self { peer, tag: Tag::new(tag.id()), element: T::NAME }
    }
}

/// Describes a node for [`Graph::compute`]: its output, what it reads, and how it is cut up.
#[derive(Clone, Debug)]
pub struct Operation {
    rows: Rows,
    columns: usize,
    reads: Vec<usize>,
    tile: (usize, usize),
    scratch_len: usize,
}

impl Operation {
    /// An operation with an output of this shape, computed one row at a time.
    pub fn new(rows: Rows, columns: usize) -> Self {
        Self { rows, columns, reads: Vec::new(), tile: (1, usize::MAX), scratch_len: 0 }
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
        Self { tile: (rows, columns), ..self }
    }

    /// Gives the kernel at least `len` floats of scratch, whose contents are arbitrary.
    pub fn with_scratch(self, len: usize) -> Self {
        Self { scratch_len: len, ..self }
    }
}

impl Graph {
    /// An empty graph, whose layers will run on `isa`.
    pub fn new(isa: Isa) -> Self {
        Self { isa, nodes: Vec::new(), capacities: Vec::new(), subsets: Vec::new(), scratch_len: 0 }
    }

    /// The instruction set that the layers run on.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// A new number of rows. It is `capacity` until [`Executor::set_rows`] lowers it.
    ///
    /// [`Executor::set_rows`]: crate::Executor::set_rows
    pub fn rows(&mut self, capacity: usize) -> Rows {
        self.capacities.push(capacity);
        Rows(self.capacities.len() - 1)
    }

    /// A tensor that the caller fills before a run. It holds its values from run to run.
    pub fn input<T: Element>(&mut self, rows: Rows, columns: usize) -> Tensor<T> {
        let tensor = self.push(Action::Input, Vec::new(), rows, columns);
        self.keep(tensor)
    }

    /// Keeps `tensor` for the caller to read after a run. Other tensors' buffers are reused.
    pub fn keep<T: Element>(&mut self, tensor: Tensor<T>) -> Tensor<T> {
        self.nodes[tensor.node].kept = true;
        tensor
    }

    /// Sends `tensor` as soon as it is ready. A tag serves one tensor between two ranks.
    pub fn send<T: Element>(&mut self, tensor: Tensor<T>, to: Rank, tag: Tag<T>) {
        self.push::<T>(Action::Send(Channel::new(to, tag)), vec![tensor.node], tensor.rows(), 0);
    }

    /// Receives a tensor, once there is nothing left to compute without one. Receives are waited
    /// for in the order in which they were added.
    pub fn receive<T: Element>(
        &mut self,
        from: Rank,
        tag: Tag<T>,
        rows: Rows,
        columns: usize,
    ) -> Tensor<T> {
        self.push(Action::Receive(Channel::new(from, tag)), Vec::new(), rows, columns)
    }

    /// Adds a node of the caller's own. `kernel(inputs, tile, scratch)` must fill the whole tile.
    pub fn compute<T: Element>(
        &mut self,
        operation: Operation,
        kernel: impl Fn(&Inputs, Tile<T>, &mut [f32]) + Send + Sync + 'static,
    ) -> Tensor<T> {
        let Operation { rows, columns, reads, tile: (tile_rows, tile_columns), scratch_len } =
            operation;
        self.scratch_len = self.scratch_len.max(scratch_len);
        let kernel: Box<Kernel> =
            Box::new(move |inputs, tile, scratch| kernel(inputs, tile.cast(), scratch));
        self.push(Action::Compute { tile_rows, tile_columns, kernel }, reads, rows, columns)
    }

    fn push<T: Element>(
        &mut self,
        action: Action,
        reads: Vec<usize>,
        rows: Rows,
        columns: usize,
    ) -> Tensor<T> {
        let known = rows.0 < self.capacities.len() && reads.iter().all(|&n| n < self.nodes.len());
        assert!(known, "a handle of another graph was used");
        self.nodes.push(Node { action, reads, rows, columns, kept: false });
        Tensor::new(self.nodes.len() - 1, rows, columns)
    }
}
