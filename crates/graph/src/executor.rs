//! A graph that runs on many ranks.

use std::fmt;
use std::num::NonZeroUsize;

use comm::{Comm, Outbox};
use sched::Pool;

use crate::op::{Channel, Op};
use crate::program::Messages;
use crate::{Device, Element, Error, Graph, Program, Rows, Tensor, links, passes};

/// How many runs a rank may get ahead of its receiver.
const DEPTH: usize = 2;

/// One rank's [`Program`], with its sends and receives, which have been checked against the others'.
///
/// Sends may still be under way when a run returns: call [`Executor::flush`] before dropping it.
pub struct Executor<'c> {
    program: Program,
    post: Post<'c>,
}

/// It sends copies, so that a tensor's buffer can be reused at once.
struct Post<'c> {
    comm: &'c Comm,
    outboxes: Vec<Outbox<'c, u32>>,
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
        let outboxes = order.iter().map(|&id| &graph.nodes[id]).filter_map(|node| {
            let Op::Send(Channel { peer, tag }) = node.op else { return None };
            Some(Outbox::new(comm, peer, tag, DEPTH, graph.nodes[node.inputs[0]].shape.values()))
        });
        Ok(Self { program, post: Post { comm, outboxes: outboxes.collect() } })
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

    /// Waits until all that has been sent has left.
    pub fn flush(&mut self) -> Result<(), Error> {
        Ok(self.post.outboxes.iter_mut().try_for_each(Outbox::flush)?)
    }
}

impl fmt::Display for Executor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.program.fmt(f)
    }
}

impl Messages for Post<'_> {
    fn send(&mut self, number: usize, words: &[u32]) -> Result<(), Error> {
        Ok(self.outboxes[number].send(words)?)
    }

    fn receive(&mut self, channel: Channel, words: &mut [u32]) -> Result<(), Error> {
        Ok(self.comm.receive_into(channel.peer, channel.tag, words).map(drop)?)
    }

    fn advance(&mut self) -> Result<(), Error> {
        Ok(self.outboxes.iter_mut().try_for_each(Outbox::advance)?)
    }
}
