//! Reads tensors and packs them for the kernels, a panel at a time and on all threads.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cpu_kernels::{Arena, Isa, PANEL_ROWS, PanelMut, WeightFormat, Weights};
use sched::{Pool, Scratch};

use super::Formats;
use crate::Error;
use crate::checkpoint::StoredTensor;

pub(crate) struct Loader<'a> {
    formats: Formats<'a>,
    pool: &'a mut Pool,
    isa: Isa,
    arena: Arena,
    buffers: Scratch<(Vec<f32>, Vec<u16>)>,
}

/// Consecutive rows of a matrix that come from consecutive rows of a tensor.
struct Run<'a> {
    rows: Range<usize>,
    tensor: &'a StoredTensor,
    first_row: usize,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(formats: Formats<'a>, pool: &'a mut Pool, isa: Isa) -> Self {
        let buffers = pool.scratch(Default::default);
        Self { formats, pool, isa, arena: Arena::new(), buffers }
    }

    pub(super) fn formats(&self) -> Formats<'a> {
        self.formats
    }

    pub(super) fn vector(&self, name: &str) -> Result<Vec<f32>, Error> {
        self.formats.checkpoint.tensor(name).vector()
    }

    /// One matrix with the tensors' rows one after another, so that one product serves them all.
    pub(super) fn stacked(&mut self, names: &[String]) -> Result<Arc<Weights>, Error> {
        let mut end = 0;
        let runs = Vec::from_iter(names.iter().map(|name| {
            let tensor = self.formats.checkpoint.tensor(name);
            end += tensor.shape()[0];
            Run { rows: end - tensor.shape()[0]..end, tensor, first_row: 0 }
        }));
        self.pack(names, end, &runs)
    }

    /// The matrix that [`graph::Graph::gated_linear`] takes, from the gates and the values.
    pub(super) fn gated(&mut self, names: &[String; 2]) -> Result<Arc<Weights>, Error> {
        const HALF: usize = PANEL_ROWS / 2;
        let tensors = names.each_ref().map(|name| self.formats.checkpoint.tensor(name));
        let outputs = tensors[0].shape()[0];
        let halves = 2 * outputs.div_ceil(HALF);
        let runs = Vec::from_iter((0..halves).map(|half| {
            let first_row = half / 2 * HALF;
            let rows = half * HALF..half * HALF + HALF.min(outputs - first_row);
            Run { rows, tensor: tensors[half % 2], first_row }
        }));
        self.pack(names, halves * HALF, &runs)
    }

    /// `runs` are in order, and all get one format. Rows that none of them covers are zero.
    fn pack(&mut self, names: &[String], rows: usize, runs: &[Run]) -> Result<Arc<Weights>, Error> {
        let (format, columns) = (self.formats.of(&names[0]), runs[0].tensor.shape()[1]);
        let mut weights = Weights::zeroed(&mut self.arena, format, rows, columns)
            .map_err(|_| Error::OutOfMemory("the weights"))?;

        let (isa, failure) = (self.isa, OnceLock::new());
        let mut panels: Vec<_> = weights.panels_mut().collect();
        self.pool.for_each_chunk_with(&mut self.buffers, &mut panels, 1, |buffers, _, panel| {
            if let Err(error) = fill(isa, (&mut panel[0], format), runs, buffers) {
                _ = failure.set(error);
            }
        });
        names.iter().for_each(|name| self.formats.checkpoint.tensor(name).release());
        failure.into_inner().map_or(Ok(Arc::new(weights)), Err)
    }
}

fn fill(
    isa: Isa,
    (panel, format): (&mut PanelMut, WeightFormat),
    runs: &[Run],
    (values, halves): &mut (Vec<f32>, Vec<u16>),
) -> Result<(), Error> {
    let (rows, columns) = (panel.rows(), runs[0].tensor.shape()[1]);
    let from_first = &runs[runs.partition_point(|run| run.rows.end <= rows.start)..];
    let parts = from_first.iter().take_while(|run| run.rows.start < rows.end).map(|run| {
        let shared = run.rows.start.max(rows.start)..run.rows.end.min(rows.end);
        Run { first_row: run.first_row + shared.start - run.rows.start, rows: shared, ..*run }
    });
    let is_kept = |run: &Run| run.tensor.format() == format && run.tensor.stored_row(0).is_some();

    if !parts.clone().all(|run| is_kept(&run)) {
        values.clear();
        values.resize(rows.len() * columns, 0.0);
        for run in parts.clone() {
            let values =
                &mut values[(run.rows.start - rows.start) * columns..][..run.rows.len() * columns];
            run.tensor.read_rows(run.first_row, values, halves)?;
        }
        panel.fill(isa, values);
    }
    // Blocks are only rearranged: rounding their values again could change them.
    for run in parts.filter(is_kept) {
        for (row, stored) in
            run.rows.zip((run.first_row..).map_while(|row| run.tensor.stored_row(row)))
        {
            panel.copy_stored(isa, row, stored);
        }
    }
    Ok(())
}
