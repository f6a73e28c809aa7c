//! A graph that runs on many ranks.

use std::fmt;
use std::num::NonZeroUsize;

use comm::Comm;
use sched::Pool;

use crate::op::Op;
use crate::post::Post;
use crate::{Device, Element, Error, Graph, Program, Rows, Tensor, links, passes};

/// One rank's [`Program`], with its sends and receives, which have been checked against the others'.
///
/// Sends may still be under way when a run returns: call [`Executor::flush`] before dropping it.
pub struct Executor<'c> {
    program: Program,
    post: Post<'c>,
}

impl<'c> Executor<'c> {
    /// Prepares `graph` to run on `pool`, or on a smaller one. Collective.
    ///
    /// Fails on every rank if a send and its receive differ in shape or type, if one has no
    /// partner, or if the ranks would wait for each other.
    pub fn new(graph: Graph, comm: &'c Comm, pool: &Pool) -> Result<Self, Error> {
        let threads = NonZeroUsize::new(pool.threads()).unwrap_or(NonZeroUsize::MIN);
        Self::on_devices(graph, comm, Vec::new(), &mut Pool::new(threads).map_err(Error::Thread)?)
    }

    /// Like [`Executor::new`], with `devices` as [`Program::new`] takes them. Collective.
    pub fn on_devices(
        mut graph: Graph,
        comm: &'c Comm,
        devices: Vec<Box<dyn Device>>,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let program = Program::of(&mut graph, devices, pool)?;
        let order = passes::order(&graph);
        links::check(&graph, &order, comm)?;
        let sends = order.iter().map(|&id| &graph.nodes[id]).filter_map(|node| {
            let Op::Send(channel) = node.op else { return None };
            Some((channel, graph.nodes[node.inputs[0]].shape.values()))
        });
        Ok(Self { program, post: Post::new(comm, &Vec::from_iter(sends)) })
    }

    /// Sets what `rows` stands for from now on. Both ends of a message must set the same count:
    /// with zero, nothing is sent or awaited.
    pub fn set_rows(&mut self, rows: Rows, count: usize) -> Result<(), Error> {
        self.program.set_rows(rows, count)
    }

    /// The current rows of an input or a kept tensor, end to end.
    ///
    /// # Panics
    ///
    /// If `tensor` is neither.
    pub fn values<T: Element>(&self, tensor: Tensor<T>) -> &[T] {
        self.program.values(tensor)
    }

    /// Like [`Executor::values`], for filling an input.
    pub fn values_mut<T: Element>(&mut self, tensor: Tensor<T>) -> &mut [T] {
        self.program.values_mut(tensor)
    }

    /// Runs every node once.
    pub fn run(&mut self, pool: &mut Pool) -> Result<(), Error> {
        self.program.run_with(pool, &mut self.post)
    }

    /// Makes room for a second batch, with rows and tensors of its own, for [`Executor::run_both`]. It
    /// shares the weights and the KV caches. Fails if there are devices beside the CPU.
    pub fn add_second_batch(&mut self, pool: &Pool) -> Result<(), Error> {
        self.program.add_second_batch(pool).map(|()| self.post.batches = 2)
    }

    /// Turns to the other batch, for all that sets rows, reads or fills tensors, or runs.
    ///
    /// # Panics
    ///
    /// If there is only one.
    pub fn swap_batches(&mut self) {
        self.program.swap_batches();
    }

    /// Runs this batch and then the other, but in turns: while one's messages travel, the other computes.
    /// All ranks must run the same batches together.
    ///
    /// # Panics
    ///
    /// If there is only one.
    pub fn run_both(&mut self, pool: &mut Pool) -> Result<(), Error> {
        self.program.run_both(pool, &mut self.post)
    }

    /// Waits until all that has been sent has left.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.post.flush()
    }
}

impl fmt::Display for Executor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.program.fmt(f)
    }
}
