//! Running a graph.

use bytemuck::{cast_slice, cast_slice_mut};
use comm::Comm;
use sched::Pool;

use crate::graph::{Action, Channel};
use crate::memory::Memory;
use crate::outbox::Outbox;
use crate::{Element, Error, Graph, Rows, Tensor, links, plan};

/// A graph that has been checked and planned, to be run many times.
///
/// Sends may still be under way when a run returns: call [`Executor::flush`] before dropping it.
pub struct Executor<'c> {
    comm: &'c Comm,
    memory: Memory,
    steps: Vec<Step>,
    outboxes: Vec<Outbox<'c>>,
    subsets: Vec<(Rows, Rows)>,
}

/// Messages are passed by the calling thread alone, so they divide the pool's jobs.
enum Step {
    Compute(Vec<usize>),
    Send { node: usize, outbox: usize },
    Receive { node: usize, channel: Channel },
}

impl<'c> Executor<'c> {
    /// Prepares `graph` to run on `pool`, or on a smaller one. Collective.
    ///
    /// Fails on every rank if a send and its receive differ in shape or type, if one has no
    /// partner, or if the ranks would wait for each other.
    pub fn new(mut graph: Graph, comm: &'c Comm, pool: &Pool) -> Result<Self, Error> {
        let order = plan::order(&graph.nodes);
        links::check(&graph, &order, comm)?;
        let subsets = std::mem::take(&mut graph.subsets);
        let memory = Memory::new(graph, &order, pool)?;

        let (mut steps, mut outboxes) = (Vec::new(), Vec::new());
        for node in order {
            match (&memory.node(node).action, steps.last_mut()) {
                (Action::Input, _) => {}
                (Action::Compute { .. }, Some(Step::Compute(nodes))) => nodes.push(node),
                (Action::Compute { .. }, _) => steps.push(Step::Compute(vec![node])),
                (&Action::Receive(channel), _) => steps.push(Step::Receive { node, channel }),
                (&Action::Send(channel), _) => {
                    let node = memory.node(node).reads[0];
                    steps.push(Step::Send { node, outbox: outboxes.len() });
                    outboxes.push(Outbox::new(channel, memory.words(node).len()));
                }
            }
        }
        Ok(Self { comm, memory, steps, outboxes, subsets })
    }

    /// Sets what `rows` stands for from now on. Both ends of a message must set the same count:
    /// with zero, nothing is sent or awaited.
    pub fn set_rows(&mut self, rows: Rows, count: usize) -> Result<(), Error> {
        self.memory.set_count(rows, count).map_err(|capacity| Error::Shape {
            operation: "set_rows",
            problem: format!("{count} rows exceed the capacity of {capacity}"),
        })
    }

    /// The current rows of an input or a kept tensor, end to end.
    ///
    /// # Panics
    ///
    /// If `tensor` is neither.
    pub fn values<T: Element>(&self, tensor: Tensor<T>) -> &[T] {
        cast_slice(self.memory.words(self.kept(tensor)))
    }

    /// Like [`Executor::values`], for filling an input.
    pub fn values_mut<T: Element>(&mut self, tensor: Tensor<T>) -> &mut [T] {
        cast_slice_mut(self.memory.words_mut(self.kept(tensor)))
    }

    /// Runs every node once.
    pub fn run(&mut self, pool: &mut Pool) -> Result<(), Error> {
        let Self { comm, memory, steps, outboxes, subsets } = self;
        for (part, whole) in subsets.iter().map(|&(a, b)| (memory.count(a), memory.count(b))) {
            if part > whole {
                let problem = format!("{part} rows are taken of {whole}");
                return Err(Error::Shape { operation: "last_rows", problem });
            }
        }
        for step in steps {
            match *step {
                Step::Compute(ref nodes) => {
                    let mut sending = Ok(());
                    memory.compute(nodes, pool, || {
                        if sending.is_ok() {
                            sending = outboxes.iter_mut().try_for_each(Outbox::advance);
                        }
                    });
                    sending?;
                }
                Step::Send { node, .. } | Step::Receive { node, .. }
                    if memory.words(node).is_empty() => {}
                Step::Send { node, outbox } => outboxes[outbox].send(comm, memory.words(node))?,
                Step::Receive { node, channel } => {
                    comm.receive_into(channel.peer, channel.tag, memory.words_mut(node))?;
                }
            }
        }
        Ok(())
    }

    /// Waits until all that has been sent has left.
    pub fn flush(&mut self) -> Result<(), Error> {
        Ok(self.outboxes.iter_mut().try_for_each(Outbox::flush)?)
    }

    fn kept<T: Element>(&self, tensor: Tensor<T>) -> usize {
        assert!(self.memory.node(tensor.node).kept, "the tensor's buffer is reused: `keep` it");
        tensor.node
    }
}
