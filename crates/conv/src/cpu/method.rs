//! What the algorithms have in common, and the loop that runs them.
#![expect(unsafe_code)]

use std::fmt::Debug;
use std::ops::Range;

use cpu_kernels::convolution::{Lanes, Upcoming};
use cpu_kernels::{Floats, Isa};
use sched::{Pool, Scratch};

use super::blocks::{Block, BlockSize, Blocking};
use super::cost::{Estimate, Machine};
use super::input::Input;
use super::output::{Destination, Output};
use super::{Algorithm, Layout, zeroed};
use crate::{Axis, Error, Layer, Shape};

/// An algorithm with its sizes for one shape, before any work is done.
pub(super) trait Design: Debug {
    fn algorithm(&self) -> Algorithm;
    fn describe(&self) -> String {
        self.algorithm().to_string()
    }
    /// As the algorithm sees them.
    fn axes(&self) -> [Axis; 2];
    /// The height and the width of an output plane.
    fn extent(&self) -> [usize; 2] {
        self.axes().map(|axis| axis.output)
    }
    /// The sides of a block are multiples of these.
    fn steps(&self) -> [usize; 2];
    fn filters(&self) -> Panels;
    /// The floats that a worker needs.
    fn scratch_len(&self, block: BlockSize) -> usize;

    /// The floats by which the prepared filters exceed the plain ones.
    fn filter_growth(&self) -> f64 {
        0.0
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate;
    /// Arranges the weights, for blocks of up to this size.
    fn prepare(
        &self,
        layer: &Layer,
        block: BlockSize,
        machine: &Machine,
        pool: &mut Pool,
    ) -> Result<Box<dyn Method>, Error>;
}

/// An algorithm with its weights.
pub(super) trait Method: Debug + Send + Sync {
    /// Copies what `block` reads of a group's channels into the scratch.
    fn stage(&self, task: Task);
    /// Applies one panel of filters to what is staged, and leaves that as it is. `upcoming` has
    /// what the next task will read.
    ///
    /// Returns false if a transform met NaN or infinity.
    fn compute(&self, task: Task, destination: Destination, upcoming: &mut Upcoming) -> bool;

    /// Whether it has any use for `upcoming`.
    fn fetches_ahead(&self) -> bool {
        true
    }
}

/// Filters come in groups that read the same channels, and are computed a panel at a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Panels {
    pub filters: usize,
    /// The filters in each group, but for the last.
    pub group_len: usize,
    /// The channels that each group reads, but for the last.
    pub channels: usize,
    /// The filters in each panel, but for a group's last.
    pub len: usize,
}

impl Panels {
    /// For the groups that `shape` has.
    pub fn of(shape: &Shape, len: usize) -> Self {
        let (filters, group_len) = (shape.output().channels, shape.group_filters());
        Self { filters, group_len, channels: shape.group_channels(), len }
    }

    pub fn groups(self) -> usize {
        self.filters.div_ceil(self.group_len)
    }

    pub fn in_group(self) -> usize {
        self.group_len.div_ceil(self.len)
    }

    pub fn panel(self, group: usize, index: usize) -> Range<usize> {
        let first = group * self.group_len + index * self.len;
        first..self.filters.min((group + 1) * self.group_len).min(first + self.len)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.groups())
            .flat_map(move |group| (0..self.in_group()).map(move |at| self.panel(group, at)))
    }
}

/// One group of one block, on one worker.
pub(super) struct Task<'a> {
    pub isa: Isa,
    pub block: &'a Block,
    pub group: usize,
    pub input: Input<'a>,
    pub scratch: &'a mut [Lanes],
    /// Room for lists of offsets.
    pub offsets: &'a mut [Vec<usize>; 2],
}

#[derive(Debug)]
pub(super) struct Prepared {
    pub algorithm: Algorithm,
    pub description: String,
    pub axes: [Axis; 2],
    pub blocking: Blocking,
    pub panels: Panels,
    pub scratch_len: usize,
    pub method: Box<dyn Method>,
}

/// The threads' scratch memory, which all plans share.
#[derive(Debug)]
pub(super) struct Workers(Scratch<Worker>);

#[derive(Debug, Default)]
struct Worker {
    memory: Option<Floats>,
    offsets: [Vec<usize>; 2],
    upcoming: Upcoming,
    /// The number of the task whose input is in the memory.
    staged: Option<usize>,
    all_finite: bool,
}

impl Workers {
    pub fn new(pool: &Pool) -> Self {
        Self(pool.scratch(Worker::default))
    }

    /// Returns whether all sums were finite.
    ///
    /// A unit of work is one panel of one task. A thread takes neighbouring units, so it stages
    /// each task once; and yet threads can share a task, even when there is only one.
    pub fn run(
        &mut self,
        pool: &mut Pool,
        isa: Isa,
        prepared: &Prepared,
        input: Input,
        output: Output,
    ) -> Result<bool, Error> {
        let Prepared { axes, blocking, panels, scratch_len, method, .. } = prepared;
        for worker in self.0.iter_mut() {
            (worker.staged, worker.all_finite) = (None, true);
            if worker.memory.as_ref().is_none_or(|memory| memory.len() < *scratch_len) {
                worker.memory = Some(zeroed(*scratch_len)?);
            }
        }
        let (batch, groups, in_group) = (input.shape.batch, panels.groups(), panels.in_group());
        let all_units = blocking.count(batch) * groups * in_group;
        pool.for_each_range_with(&mut self.0, all_units, |worker, units| {
            let Worker { memory, offsets, upcoming, staged, all_finite } = worker;
            let scratch = memory.as_deref_mut().unwrap_or_default().as_chunks_mut().0;
            for unit in units {
                let (task, panel) = (unit / in_group, unit % in_group);
                let (block, group) = (&blocking.block(batch, task / groups), task % groups);
                if staged.replace(task) != Some(task) {
                    method.stage(Task { isa, block, group, input, scratch, offsets });
                }
                upcoming.clear();
                let filters = panels.panel(group, panel);
                // Where channels are last, all of a block's tasks read the same lines.
                let next =
                    if input.layout == Layout::ChannelsLast { task + groups } else { task + 1 };
                if next * in_group < all_units && method.fetches_ahead() {
                    let block = blocking.block(batch, next / groups);
                    let share = |panel| {
                        next % groups * panels.channels + panel * panels.channels / in_group
                    };
                    input.announce(*axes, &block, share(panel)..share(panel + 1), upcoming);
                    if input.layout == Layout::ChannelsLast {
                        output.announce(blocking.extent, &block, filters.clone(), upcoming);
                    }
                }
                let task = Task { isa, block, group, input, scratch, offsets };
                // SAFETY: each unit runs once, and no two have both a pixel and a filter in common.
                let destination = unsafe { output.part(blocking.extent, block, filters) };
                *all_finite &= method.compute(task, destination, upcoming);
            }
        });
        Ok(self.0.iter_mut().all(|worker| worker.all_finite))
    }
}
