//! Reads tensors and packs them for the kernels, a panel at a time and on all threads.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cpu_kernels::{Arena, Isa, PANEL_ROWS, WeightFormat, Weights};
use pretrained::{Element, Tensor};
use sched::{Pool, Scratch};

use crate::{Checkpoint, Error};

pub(crate) struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    pool: &'a mut Pool,
    isa: Isa,
    quantize: Option<WeightFormat>,
    arena: Arena,
    buffers: Scratch<(Vec<f32>, Vec<u16>)>,
}

/// Consecutive rows of a matrix that come from consecutive rows of a tensor.
struct Run<'a> {
    rows: Range<usize>,
    tensor: &'a Tensor,
    first_row: usize,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(
        checkpoint: &'a Checkpoint,
        pool: &'a mut Pool,
        isa: Isa,
        quantize: Option<WeightFormat>,
    ) -> Self {
        let buffers = pool.scratch(Default::default);
        Self { checkpoint, pool, isa, quantize, arena: Arena::new(), buffers }
    }

    pub(super) fn vector(&self, name: &str) -> Result<Vec<f32>, Error> {
        Ok(self.checkpoint.tensor(name).read_all()?)
    }

    /// One matrix with the tensors' rows one after another, so that one product serves them all.
    pub(super) fn stacked(&mut self, names: &[&str]) -> Result<Arc<Weights>, Error> {
        let mut end = 0;
        let runs = Vec::from_iter(names.iter().map(|name| {
            let tensor = self.checkpoint.tensor(name);
            end += tensor.shape()[0];
            Run { rows: end - tensor.shape()[0]..end, tensor, first_row: 0 }
        }));
        self.pack(end, &runs)
    }

    /// The matrix that [`graph::Graph::gated_linear`] takes.
    pub(super) fn gated(&mut self, gates: &str, values: &str) -> Result<Arc<Weights>, Error> {
        const HALF: usize = PANEL_ROWS / 2;
        let tensors = [gates, values].map(|name| self.checkpoint.tensor(name));
        let outputs = tensors[0].shape()[0];
        let halves = 2 * outputs.div_ceil(HALF);
        let runs = Vec::from_iter((0..halves).map(|half| {
            let first_row = half / 2 * HALF;
            let rows = half * HALF..half * HALF + HALF.min(outputs - first_row);
            Run { rows, tensor: tensors[half % 2], first_row }
        }));
        self.pack(halves * HALF, &runs)
    }

    /// `runs` are in order. Rows that none of them covers are zero.
    fn pack(&mut self, rows: usize, runs: &[Run]) -> Result<Arc<Weights>, Error> {
        let (stored, columns) = (runs[0].tensor.element(), runs[0].tensor.shape()[1]);
        let uniform = runs.iter().all(|run| run.tensor.element() == stored);
        let format = self.quantize.unwrap_or(match stored {
            Element::F16 if uniform => WeightFormat::F16,
            Element::Bf16 if uniform => WeightFormat::Bf16,
            _ => WeightFormat::F32,
        });
        let mut weights = Weights::zeroed(&mut self.arena, format, rows, columns)
            .map_err(|_| Error::OutOfMemory("the weights"))?;

        let (isa, failure) = (self.isa, OnceLock::new());
        let mut panels: Vec<_> = weights.panels_mut().collect();
        self.pool.for_each_chunk_with(&mut self.buffers, &mut panels, 1, |buffers, _, panel| {
            let (values, halves) = buffers;
            match read_rows(runs, panel[0].rows(), columns, values, halves) {
                Ok(()) => panel[0].fill(isa, values),
                Err(error) => _ = failure.set(error),
            }
        });
        failure.into_inner().map_or(Ok(Arc::new(weights)), Err)
    }
}

fn read_rows(
    runs: &[Run],
    rows: Range<usize>,
    columns: usize,
    values: &mut Vec<f32>,
    halves: &mut Vec<u16>,
) -> Result<(), Error> {
    values.clear();
    values.resize(rows.len() * columns, 0.0);
    let from_first = &runs[runs.partition_point(|run| run.rows.end <= rows.start)..];
    for run in from_first.iter().take_while(|run| run.rows.start < rows.end) {
        let (start, end) = (run.rows.start.max(rows.start), run.rows.end.min(rows.end));
        let values = &mut values[(start - rows.start) * columns..(end - rows.start) * columns];
        run.tensor.read((run.first_row + start - run.rows.start) * columns, values, halves)?;
    }
    Ok(())
}
