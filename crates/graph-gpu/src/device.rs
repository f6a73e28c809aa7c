//! A driver as a graph's device.
#![expect(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use cpu_kernels::Isa;
use graph::op::{Attention, Gate, Op, StoreKv};
use graph::{Device, Error, Node, NodeId};
use sched::Pool;

use crate::buffers::Buffers;
use crate::error::failed_to;
use crate::loaded::{Loaded, Loader, stride, tensor_words};
use crate::lowering::{Lowering, gate_numbers};
use crate::{Driver, self_check};

/// Enough for the few shapes that steps alternate between.
const KEPT_SHAPES: usize = 16;
/// Attention's tile of queries must fit shared memory.
const LONGEST_HEAD: usize = 256;
/// The loops over longer rows could pass a driver's [`Limits`](crate::Limits).
const LONGEST_ROW: usize = 1 << 17;
const LONGEST_NORM: usize = 1 << 15;
/// As `route.h` has it.
const MOST_CHOSEN: usize = 64;

/// Has all of a transformer's operations. On their first use, kernels run small cases, and are
/// refused if they differ from the reference.
///
/// An index, an id or a page that is out of range gives values that are not specified.
pub struct GpuDevice<D: Driver> {
    /// The latest is first. They go before the buffers that they use.
    recordings: VecDeque<Recorded<D>>,
    buffers: Vec<D::Buffer>,
    driver: D,
    loaded: Loaded,
    counts: Vec<usize>,
    /// A tensor as the GPU has it, on its way there or back.
    padded: Vec<u32>,
    /// The names of the cases.
    passed: Vec<String>,
    is_checking: bool,
}

/// For one shape of step. Messages between ranks cut that into many stretches.
struct Recorded<D: Driver> {
    counts: Vec<usize>,
    /// By their first and last nodes. None if no node has rows.
    stretches: BTreeMap<Ends, Option<D::Recording>>,
}

type Ends = [Option<NodeId>; 2];

impl<D: Driver> GpuDevice<D> {
    /// With no graph yet.
    pub fn new(driver: D) -> Self {
        let (recordings, buffers, loaded, counts, padded, passed) = Default::default();
        Self { recordings, buffers, driver, loaded, counts, padded, passed, is_checking: false }
    }

    fn check_kernels(&mut self, nodes: &[Node], own: &[NodeId], isa: Isa) -> Result<(), Error> {
        for case in self_check::cases_for(own.iter().map(|&id| &nodes[id]), isa) {
            if !self.passed.contains(&case.to_string()) {
                // The case comes back to `load`, and must then be let through.
                self.is_checking = true;
                let outcome = self_check::check(&case, self);
                self.is_checking = false;
                outcome?;
                self.passed.push(case.to_string());
            }
        }
        Ok(())
    }

    /// Puts the recordings for the current counts first, with one of these nodes among them.
    fn record(&mut self, nodes: &[NodeId]) -> Result<Ends, Error> {
        let known = self.recordings.iter().position(|it| it.counts == self.counts);
        let recorded = known.and_then(|at| self.recordings.remove(at));
        let fresh = || Recorded { counts: self.counts.clone(), stretches: BTreeMap::new() };
        self.recordings.truncate(KEPT_SHAPES - 1);
        self.recordings.push_front(recorded.unwrap_or_else(fresh));

        let ends = [nodes.first().copied(), nodes.last().copied()];
        if !self.recordings[0].stretches.contains_key(&ends) {
            let launches = Lowering::launches(&self.driver, &self.loaded, nodes, &self.counts);
            // SAFETY: the buffers were made for these nodes at their most rows, which `set_rows`
            // holds the counts to. The kernels bound every index that they read from a tensor.
            let record = || unsafe { self.driver.record(&launches, &self.buffers) };
            let recording = (!launches.is_empty()).then(record).transpose();
            let recording = recording.map_err(|it| failed_to("record a step", &self.driver, it))?;
            self.recordings[0].stretches.insert(ends, recording);
        }
        Ok(ends)
    }
}

impl<D: Driver> Device for GpuDevice<D> {
    fn name(&self) -> String {
        self.driver.name()
    }

    fn supports(&self, op: &Op) -> bool {
        let knows = |gate: Option<Gate>| gate.is_none() || gate_numbers(gate)[0] != 0;
        match op {
            Op::Embed(_) | Op::RopeAngles(_) | Op::Rope(_) => true,
            Op::Add | Op::Bias(_) | Op::Relu | Op::Scale(_) | Op::SoftCap(_) => true,
            Op::Columns(_) | Op::Shuffle(_) | Op::Gather | Op::LastRows => true,
            Op::CausalConvolution(_) | Op::DeltaRule(_) => true,
            &Op::Gated(gate) => knows(Some(gate)),
            Op::MatMul(matmul) => matmul.weights.shape()[1] <= LONGEST_ROW && knows(matmul.gate),
            Op::Route(routing) => routing.chosen <= MOST_CHOSEN,
            Op::Experts(experts) => {
                experts.inputs() * experts.chosen <= LONGEST_ROW && knows(experts.gate)
            }
            Op::RmsNorm(norm) => norm.gains.columns() <= LONGEST_NORM,
            Op::StoreKv(StoreKv { cache, .. }) | Op::Attention(Attention { cache, .. }) => {
                cache.head_dim <= LONGEST_HEAD
            }
            _ => false,
        }
    }

    fn can_reuse(&self, first: &Node, node: &Node) -> bool {
        tensor_words(first) >= tensor_words(node)
    }

    fn load(&mut self, nodes: &[Node], own: &[NodeId], pool: &mut Pool) -> Result<(), Error> {
        let isa = Isa::from_env().map_err(|error| Error::Device(error.into()))?;
        if !self.is_checking {
            self.check_kernels(nodes, own, isa)?;
        }
        (self.recordings, self.buffers, self.loaded) = Default::default();
        let buffers = Buffers { driver: &mut self.driver, all: &mut self.buffers };
        self.loaded = Loader { buffers, isa, pool }.load(nodes, own)?;
        Ok(())
    }

    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error> {
        if self.loaded.nodes.values().any(|node| counts[node.rows.index()] > node.shape.batch) {
            let problem = "a count exceeds its capacity".into();
            return Err(Error::Shape { operation: "set_rows", problem });
        }
        counts.clone_into(&mut self.counts);
        Ok(())
    }

    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error> {
        let node = &self.loaded.nodes[&node];
        let (columns, stride) = (node.columns(), stride(node));
        if columns < stride {
            self.padded.resize(words.len() / columns * stride, 0);
            for (padded, row) in self.padded.chunks_mut(stride).zip(words.chunks(columns)) {
                padded[..columns].copy_from_slice(row);
            }
        }
        let words = if columns < stride { &self.padded } else { words };
        let outcome = self.driver.upload(words, &self.buffers[node.buffer]);
        outcome.map_err(|cause| failed_to("take a tensor", &self.driver, cause))
    }

    /// Waits for the GPU here, where messages can move meanwhile.
    fn run(
        &mut self,
        nodes: &[NodeId],
        _: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        let ends = self.record(nodes)?;
        let Some(Some(recording)) = self.recordings[0].stretches.get_mut(&ends) else {
            return Ok(());
        };
        let outcome = self.driver.replay(recording).and_then(|()| {
            while !self.driver.has_finished()? {
                meanwhile();
            }
            Ok(())
        });
        outcome.map_err(|cause| failed_to("run a step", &self.driver, cause))
    }

    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error> {
        let node = &self.loaded.nodes[&node];
        let (columns, stride, buffer) = (node.columns(), stride(node), &self.buffers[node.buffer]);
        let outcome = if columns == stride {
            self.driver.download(buffer, words)
        } else {
            self.padded.resize(words.len() / columns * stride, 0);
            self.driver.download(buffer, &mut self.padded).map(|()| {
                for (row, padded) in words.chunks_mut(columns).zip(self.padded.chunks(stride)) {
                    row.copy_from_slice(&padded[..columns]);
                }
            })
        };
        outcome.map_err(|cause| failed_to("return a tensor", &self.driver, cause))
    }
}

impl<D: Driver> fmt::Debug for GpuDevice<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("GpuDevice").field(&self.name()).finish()
    }
}
