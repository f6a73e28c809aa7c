//! A graph, and the nodes that only move tensors. The operations are in `layers/`.

use comm::{Rank, Tag};
use conv::{CpuOptions, Layout};
use cpu_kernels::{CacheFormat, Isa};

use crate::host::Kernel;
use crate::node::{HOST, flat};
use crate::op::{Channel, Closure, Op};
use crate::{Element, Inputs, Node, NodeId, Operation, Rows, Tensor, Tile};

/// A computation, ready to be given to an [`Executor`](crate::Executor) or a
/// [`Program`](crate::Program). It prints as a listing of its nodes.
///
/// Its methods panic if they are given a handle of another graph.
#[derive(Clone, Debug)]
pub struct Graph {
    isa: Isa,
    /// For the convolutions that run on the CPU.
    pub(crate) convolution: CpuOptions,
    /// Whether it is a [`Processor`](crate::Processor)'s. The CPU then takes products in `f32` as convolutions,
    /// which need no packed input, and are faster for many rows.
    pub(crate) is_network: bool,
    pub(crate) cache_format: CacheFormat,
    /// Those that no root depends on are dead, and only keep their indices.
    pub(crate) nodes: Vec<Node>,
    /// The most rows that each [`Rows`] can stand for.
    pub(crate) capacities: Vec<usize>,
    /// Pairs of which the first may never exceed the second.
    pub(crate) subsets: Vec<(Rows, Rows)>,
    /// The last is always so many times the first.
    pub(crate) multiples: Vec<(Rows, usize, Rows)>,
    /// The device of each stage, if the caller has chosen them.
    pub(crate) stage_devices: Option<Vec<usize>>,
    stage: Option<usize>,
}

impl Graph {
    /// An empty graph, whose layers will run on `isa` where they run on the CPU.
    pub fn new(isa: Isa) -> Self {
        let (convolution, nodes, capacities, subsets, multiples) = Default::default();
        Self {
            isa,
            convolution,
            is_network: false,
            cache_format: CacheFormat::default(),
            nodes,
            capacities,
            subsets,
            multiples,
            stage_devices: None,
            stage: None,
        }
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

    /// Puts the nodes that follow into a *stage*: the unit that [`Graph::split_over_ranks`] and
    /// [`Graph::split_over_devices`] place. With `None`, as at first, a node joins the last stage
    /// that it reads from, or else is computed wherever it is needed.
    pub fn set_stage(&mut self, stage: Option<usize>) {
        self.stage = stage;
    }

    /// A tensor that the caller fills before a run. It holds its values from run to run.
    pub fn input<T: Element>(&mut self, rows: Rows, columns: usize) -> Tensor<T> {
        self.input_of(rows, flat(columns))
    }

    /// Keeps `tensor` for the caller to read after a run. Other tensors' buffers are reused, and
    /// what nothing depends on is not computed.
    pub fn keep<T: Element>(&mut self, tensor: Tensor<T>) -> Tensor<T> {
        self.nodes[tensor.node].kept = true;
        self.root(tensor)
    }

    /// Sends `tensor` as soon as it is ready. A tag serves one tensor between two ranks.
    pub fn send<T: Element>(&mut self, tensor: Tensor<T>, to: Rank, tag: Tag<T>) {
        let op = Op::Send(Channel { peer: to, tag: Tag::new(tag.id()) });
        let send = self.push::<T>(op, vec![tensor.node], tensor.rows(), flat(0));
        self.root(send);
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
        let op = Op::Receive(Channel { peer: from, tag: Tag::new(tag.id()) });
        let received = self.push(op, Vec::new(), rows, flat(columns));
        self.root(received)
    }

    /// Adds a node of the caller's own, which runs on the host. `kernel(inputs, tile, scratch)`
    /// must fill the whole tile.
    pub fn compute<T: Element>(
        &mut self,
        operation: Operation,
        kernel: impl Fn(&Inputs, Tile<T>, &mut [f32]) + Send + Sync + 'static,
    ) -> Tensor<T> {
        let Operation { rows, columns, reads, tiling } = operation;
        let op = Op::Host(Closure(Kernel::new(tiling, kernel)));
        let output = self.push(op, reads, rows, flat(columns));
        self.root(output)
    }

    pub(crate) fn input_of<T: Element>(&mut self, rows: Rows, row: [usize; 3]) -> Tensor<T> {
        let tensor = self.push(Op::Input, Vec::new(), rows, row);
        self.nodes[tensor.node].stage = None;
        self.keep(tensor)
    }

    pub(crate) fn push<T: Element>(
        &mut self,
        op: Op,
        inputs: Vec<NodeId>,
        rows: Rows,
        [channels, height, width]: [usize; 3],
    ) -> Tensor<T> {
        let known = rows.0 < self.capacities.len() && inputs.iter().all(|&n| n < self.nodes.len());
        assert!(known, "a handle of another graph was used");
        let node = Node {
            op,
            stage: self.stage.or(inputs.iter().filter_map(|&input| self.nodes[input].stage).max()),
            inputs,
            rows,
            shape: [self.capacities[rows.0], channels, height, width].into(),
            buffer: 0,
            element: T::NAME,
            kept: false,
            is_root: false,
            device: HOST,
            layout: Layout::ChannelsFirst,
        };
        let columns = node.columns();
        Tensor::new(self.append(node), rows, columns)
    }

    /// A node whose tensor has the shape of `like`.
    pub(crate) fn push_like(
        &mut self,
        op: Op,
        inputs: Vec<NodeId>,
        like: Tensor<f32>,
    ) -> Tensor<f32> {
        self.push(op, inputs, like.rows(), self.row_shape(like))
    }

    pub(crate) fn row_shape<T>(&self, tensor: Tensor<T>) -> [usize; 3] {
        let [_, row @ ..]: [usize; 4] = self.nodes[tensor.node].shape.into();
        row
    }

    pub(crate) fn append(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn root<T: Element>(&mut self, tensor: Tensor<T>) -> Tensor<T> {
        self.nodes[tensor.node].is_root = true;
        tensor
    }
}
