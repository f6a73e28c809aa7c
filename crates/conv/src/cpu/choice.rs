//! Picks the algorithm and the block size with the lowest estimate.

use sched::Pool;

use super::blocks::Blocking;
use super::cost::{Machine, runs};
use super::method::{Design, Prepared};
use super::{Algorithm, Layout, depthwise, direct, sliding, transformed, windows};
use crate::{Error, Layer, Shape};

/// All threads' scratch together should stay below this many floats.
const SCRATCH_BUDGET: f64 = 32e6;
/// Blocks of more outputs in a channel are not weighed, unless they are the smallest.
const LARGEST_BLOCK: usize = 1 << 18;

#[derive(Debug)]
pub(super) struct Choice {
    design: Box<dyn Design>,
    blocking: Blocking,
    cycles: f64,
}

pub(super) fn fastest(
    shape: &Shape,
    machine: &Machine,
    only: Option<Algorithm>,
) -> Result<Choice, Error> {
    designs(shape, machine)
        .filter(|design| only.is_none_or(|only| design.algorithm() == only))
        .map(|design| Choice::with_best_blocks(design, shape.input().batch.max(1), machine))
        .min_by(|a, b| a.cycles.total_cmp(&b.cycles))
        .ok_or(Error::NotApplicable(only.unwrap_or(Algorithm::Direct)))
}

fn designs(shape: &Shape, machine: &Machine) -> impl Iterator<Item = Box<dyn Design>> {
    fn boxed(design: impl Design + 'static) -> Box<dyn Design> {
        Box::new(design)
    }
    let (direct, depthwise) = match machine.layout {
        Layout::ChannelsFirst => (
            Vec::from_iter(direct::designs(shape, machine).into_iter().map(boxed)),
            depthwise::design(shape).map(boxed),
        ),
        Layout::ChannelsLast => (
            Vec::from_iter(windows::designs(shape).into_iter().map(boxed)),
            sliding::design(shape).map(boxed),
        ),
    };
    (direct.into_iter().chain(depthwise))
        .chain(transformed::designs(shape, machine).into_iter().map(boxed))
}

impl Choice {
    fn with_best_blocks(design: Box<dyn Design>, batch: usize, machine: &Machine) -> Self {
        let mut blockings = Blocking::candidates(batch, design.extent(), design.steps());
        let smallest = blockings.iter().map(|blocking| blocking.size.volume()).min();
        blockings
            .retain(|blocking| Some(blocking.size.volume()) <= smallest.max(Some(LARGEST_BLOCK)));
        let (blocking, cycles) = (blockings.into_iter())
            .map(|blocking| (blocking, cycles(&*design, &blocking, batch, machine)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("the smallest is kept");
        Self { design, blocking, cycles }
    }

    pub fn prepare(
        &self,
        layer: &Layer,
        machine: &Machine,
        pool: &mut Pool,
    ) -> Result<Prepared, Error> {
        let Self { design, blocking, .. } = self;
        Ok(Prepared {
            algorithm: design.algorithm(),
            description: design.describe(),
            axes: design.axes(),
            blocking: *blocking,
            panels: design.filters(),
            scratch_len: design.scratch_len(blocking.size),
            method: design.prepare(layer, blocking.size, machine, pool)?,
        })
    }
}

/// Until the last thread is done.
fn cycles(design: &dyn Design, blocking: &Blocking, batch: usize, machine: &Machine) -> f64 {
    const FOR_EACH_UNIT: f64 = 200.0;
    let (panels, threads) = (design.filters(), machine.threads as f64);
    let mut total = machine.rent() * design.filter_growth();
    let (mut longest_stage, mut longest_unit) = (0.0_f64, 0.0_f64);
    for (size, count) in blocking.sizes(batch) {
        let estimate = design.estimate(machine, size);
        let (runs, len) = runs(size.pixels[0], size.pixels[1], blocking.extent[1]);
        let compute = estimate.compute
            + machine.channel_runs(panels.group_len, runs * size.images as f64, len)
            + FOR_EACH_UNIT * panels.in_group() as f64;
        total += (estimate.stage + compute) * count as f64 * panels.groups() as f64;
        longest_stage = longest_stage.max(estimate.stage);
        longest_unit = longest_unit.max(compute / panels.in_group() as f64);
    }
    // Threads that meet within a task each stage it, and one of them ends half a unit late.
    let shared = (total + (threads - 1.0) * (longest_stage + longest_unit / 2.0)) / threads;
    let over_budget = design.scratch_len(blocking.size) as f64 * threads / SCRATCH_BUDGET;
    shared.max(longest_stage + longest_unit) * over_budget.max(1.0)
}

#[cfg(test)]
mod tests;
