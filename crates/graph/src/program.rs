//! A graph on the devices of one process.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{DerefMut, Range};

use bytemuck::{cast_slice, cast_slice_mut};
use sched::Pool;

use crate::listing::Listing;
use crate::node::HOST;
use crate::op::{Channel, Op};
use crate::{Cpu, Device, Element, Error, Graph, NodeId, Rows, Tensor, passes};

/// A graph that has been fused, placed on devices, planned and loaded, to be run many times. It
/// prints as a listing with each tensor's device and buffer.
///
/// It has no messages. For a graph with sends and receives, there is [`Executor`](crate::Executor).
pub struct Program<D = Box<dyn Device>> {
    host: Cpu,
    /// Device number `n` is at `n - 1`.
    devices: Vec<D>,
    steps: Vec<Step>,
    capacities: Vec<usize>,
    counts: Vec<usize>,
    /// Those of a second batch, if there is one.
    counts_aside: Vec<usize>,
    /// Whether the devices have the counts.
    are_counts_set: bool,
    subsets: Vec<(Rows, Rows)>,
    multiples: Vec<(Rows, usize, Rows)>,
    states: Vec<State>,
    listing: String,
    left_to_host: Vec<&'static str>,
}

/// Messages and copies are made by the calling thread alone, so they divide the devices' work.
enum Step {
    Run { device: usize, nodes: Vec<NodeId> },
    Write { from: NodeId, device: usize, to: NodeId },
    Read { device: usize, from: NodeId, to: NodeId },
    Send { node: NodeId, number: usize },
    Receive { node: NodeId, channel: Channel },
}

/// Of a tensor on the host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reused,
    Kept,
    ChangedInput,
    /// The devices have it as it is.
    CopiedInput,
}

/// How a program reaches the other ranks.
pub(crate) trait Messages {
    /// Sends go by their `number`, in the order in which they run.
    fn send(&mut self, number: usize, words: &[u32]) -> Result<(), Error>;
    fn receive(&mut self, channel: Channel, words: &mut [u32]) -> Result<(), Error>;
    fn advance(&mut self) -> Result<(), Error>;
}

struct Alone;

impl Alone {
    fn refuse(operation: &'static str) -> Result<(), Error> {
        Err(Error::Shape { operation, problem: "only an executor passes messages".into() })
    }
}

impl Messages for Alone {
    fn send(&mut self, _: usize, _: &[u32]) -> Result<(), Error> {
        Self::refuse("send")
    }

    fn receive(&mut self, _: Channel, _: &mut [u32]) -> Result<(), Error> {
        Self::refuse("receive")
    }

    fn advance(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

impl<'d, D: DerefMut<Target = dyn Device + 'd>> Program<D> {
    /// Gives each operation to the first of the `devices` that has it, or else to the CPU, unless the
    /// graph was [split](Graph::split_over_devices) over them, and loads the weights. It then runs on
    /// `pool`, or on a smaller one.
    pub fn new(mut graph: Graph, devices: Vec<D>, pool: &mut Pool) -> Result<Self, Error> {
        Self::of(&mut graph, devices, pool)
    }

    /// Leaves `graph` as the passes have made it.
    pub(crate) fn of(
        graph: &mut Graph,
        mut devices: Vec<D>,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let mut host = Cpu::new(graph.isa());
        (host.convolution, host.is_for_network) = (graph.convolution, graph.is_network);
        host.cache_format = graph.cache_format;
        let has = |device: usize, op: &Op| devices[device - 1].supports(op);
        let order = passes::plan(graph, devices.len(), has, |first, node| match node.device {
            HOST => host.can_reuse(first, node),
            device => devices[device - 1].can_reuse(first, node),
        });

        let nodes = &graph.nodes;
        let share =
            |device| Vec::from_iter(order.iter().copied().filter(|&id| nodes[id].device == device));
        host.load(nodes, &share(HOST), pool)?;
        host.set_rows(&graph.capacities)?;
        for (at, device) in devices.iter_mut().enumerate() {
            device.load(nodes, &share(at + 1), pool)?;
        }
        let states = nodes.iter().map(|node| match node.op {
            Op::Input => State::ChangedInput,
            _ if node.kept => State::Kept,
            _ => State::Reused,
        });
        let ops = share(HOST).into_iter().map(|id| &nodes[id].op);
        let lacking = ops.filter(|op| !op.is_transfer() && !devices.is_empty());
        let left_to_host = BTreeSet::from_iter(lacking.map(Op::name)).into_iter().collect();
        Ok(Self {
            left_to_host,
            host,
            devices,
            steps: steps(graph, &order),
            capacities: graph.capacities.clone(),
            counts: graph.capacities.clone(),
            counts_aside: Vec::new(),
            are_counts_set: false,
            subsets: graph.subsets.clone(),
            multiples: graph.multiples.clone(),
            states: states.collect(),
            listing: Listing { graph, is_planned: true }.to_string(),
        })
    }

    /// As they were given.
    pub fn devices(&self) -> &[D] {
        &self.devices
    }

    /// The names of the operations that run on the CPU, though there are devices.
    pub fn left_to_host(&self) -> &[&'static str] {
        &self.left_to_host
    }

    /// Sets what `rows` stands for from now on.
    pub fn set_rows(&mut self, rows: Rows, count: usize) -> Result<(), Error> {
        let capacity = self.capacities[rows.0];
        if count > capacity {
            let problem = format!("{count} rows exceed the capacity of {capacity}");
            return Err(Error::Shape { operation: "set_rows", problem });
        }
        self.are_counts_set &= std::mem::replace(&mut self.counts[rows.0], count) == count;
        for &(items, each, rows) in &self.multiples {
            self.counts[rows.0] = self.counts[items.0] * each;
        }
        self.host.set_rows(&self.counts)
    }

    /// The current rows of an input or a kept tensor, end to end.
    ///
    /// # Panics
    ///
    /// If `tensor` is neither.
    pub fn values<T: Element>(&self, tensor: Tensor<T>) -> &[T] {
        cast_slice(self.host.words(self.kept(tensor)))
    }

    /// Like [`Program::values`], for filling an input.
    pub fn values_mut<T: Element>(&mut self, tensor: Tensor<T>) -> &mut [T] {
        if self.states[tensor.node] == State::CopiedInput {
            self.states[tensor.node] = State::ChangedInput;
        }
        cast_slice_mut(self.host.words_mut(self.kept(tensor)))
    }

    /// Runs every node once. An input stays on its device until it or any rows change.
    pub fn run(&mut self, pool: &mut Pool) -> Result<(), Error> {
        self.run_with(pool, &mut Alone)
    }

    pub(crate) fn run_with(
        &mut self,
        pool: &mut Pool,
        messages: &mut impl Messages,
    ) -> Result<(), Error> {
        self.check_subsets()?;
        if !self.are_counts_set {
            self.devices.iter_mut().try_for_each(|device| device.set_rows(&self.counts))?;
        }
        self.take_steps(0..self.steps.len(), pool, messages)?;
        for step in &self.steps {
            if let Step::Write { from, .. } = *step
                && self.states[from] == State::ChangedInput
            {
                self.states[from] = State::CopiedInput;
            }
        }
        self.are_counts_set = true;
        Ok(())
    }

    pub(crate) fn add_second_batch(&mut self, pool: &Pool) -> Result<(), Error> {
        if !self.devices.is_empty() {
            let problem = "only the CPU has room for a second batch".into();
            return Err(Error::Shape { operation: "add_second_batch", problem });
        }
        self.counts_aside = self.counts.clone();
        self.host.add_second_batch(pool)
    }

    pub(crate) fn swap_batches(&mut self) {
        self.host.swap_batches();
        std::mem::swap(&mut self.counts, &mut self.counts_aside);
    }

    /// Each batch gives way to the other wherever it might have to wait.
    pub(crate) fn run_both(
        &mut self,
        pool: &mut Pool,
        messages: &mut impl Messages,
    ) -> Result<(), Error> {
        let mut first = 0;
        while first < self.steps.len() {
            let receives = |step: &Step| matches!(step, Step::Receive { .. });
            let turn = self.steps[first..].chunk_by(|a, b| receives(a) || !receives(b)).next();
            let turn = first..first + turn.map_or(0, <[_]>::len);
            for _ in 0..2 {
                self.check_subsets()?;
                self.take_steps(turn.clone(), pool, messages)?;
                self.swap_batches();
            }
            first = turn.end;
        }
        Ok(())
    }

    fn take_steps(
        &mut self,
        turn: Range<usize>,
        pool: &mut Pool,
        messages: &mut impl Messages,
    ) -> Result<(), Error> {
        let Self { host, devices, steps, are_counts_set, states, .. } = self;
        for step in &steps[turn] {
            match *step {
                Step::Run { device, ref nodes } => {
                    let mut sending = Ok(());
                    let meanwhile = &mut || {
                        if sending.is_ok() {
                            sending = messages.advance();
                        }
                    };
                    match device {
                        HOST => host.run(nodes, pool, meanwhile)?,
                        device => devices[device - 1].run(nodes, pool, meanwhile)?,
                    }
                    sending?;
                }
                Step::Write { from: node, .. }
                | Step::Read { to: node, .. }
                | Step::Send { node, .. }
                | Step::Receive { node, .. }
                    if host.words(node).is_empty() => {}
                Step::Write { from, .. }
                    if *are_counts_set && states[from] == State::CopiedInput => {}
                Step::Write { from, device, to } => {
                    devices[device - 1].write(to, host.words(from))?;
                }
                Step::Read { device, from, to } => {
                    devices[device - 1].read(from, host.words_mut(to))?;
                }
                Step::Send { node, number } => messages.send(number, host.words(node))?,
                Step::Receive { node, channel } => {
                    messages.receive(channel, host.words_mut(node))?;
                }
            }
        }
        Ok(())
    }

    fn check_subsets(&self) -> Result<(), Error> {
        let mut counts = self.subsets.iter().map(|(a, b)| (self.counts[a.0], self.counts[b.0]));
        counts.find(|(part, whole)| part > whole).map_or(Ok(()), |(part, whole)| {
            let problem = format!("{part} rows are taken of {whole}");
            Err(Error::Shape { operation: "last_rows", problem })
        })
    }

    fn kept<T: Element>(&self, tensor: Tensor<T>) -> NodeId {
        assert!(
            self.states[tensor.node] != State::Reused,
            "the tensor's buffer is reused: `keep` it"
        );
        tensor.node
    }
}

fn steps(graph: &Graph, order: &[NodeId]) -> Vec<Step> {
    let (mut steps, mut sends) = (Vec::new(), 0..);
    for &id in order {
        let node = &graph.nodes[id];
        let step = match (&node.op, node.device, steps.last_mut()) {
            (Op::Input, ..) => continue,
            (Op::Send(_), ..) => {
                Step::Send { node: node.inputs[0], number: sends.next().unwrap_or(0) }
            }
            (&Op::Receive(channel), ..) => Step::Receive { node: id, channel },
            (Op::Copy, HOST, _) => Step::Read {
                device: graph.nodes[node.inputs[0]].device,
                from: node.inputs[0],
                to: id,
            },
            (Op::Copy, device, _) => Step::Write { from: node.inputs[0], device, to: id },
            (_, own, Some(Step::Run { device, nodes })) if own == *device => {
                nodes.push(id);
                continue;
            }
            (_, device, _) => Step::Run { device, nodes: vec![id] },
        };
        steps.push(step);
    }
    steps
}

impl<D> fmt::Display for Program<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.listing)
    }
}
