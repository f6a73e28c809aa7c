//! Reads matrices and packs them for the kernels, a panel at a time and on all threads.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cpu_kernels::{Arena, Isa, PANEL_ROWS, PanelMut, Weights};
use sched::{Pool, Scratch};

use crate::op::Matrix;
use crate::{BoxedError, Error, Parameter};

pub(crate) struct Packer {
    isa: Isa,
    arena: Arena,
    buffers: Scratch<Vec<f32>>,
    /// The matrices of one part, whose first rows or all may be asked for again.
    packed: Vec<(Parameter, Arc<Weights>)>,
}

/// Consecutive rows of a matrix that come from consecutive rows of one part.
struct Run<'a> {
    rows: Range<usize>,
    part: &'a Parameter,
    first_row: usize,
}

impl Packer {
    pub fn new(isa: Isa, pool: &Pool) -> Self {
        Self { isa, arena: Arena::new(), buffers: pool.scratch(Vec::new), packed: Vec::new() }
    }

    /// The result may have further rows.
    pub fn pack(
        &mut self,
        matrix: &Matrix,
        gated: bool,
        pool: &mut Pool,
    ) -> Result<Arc<Weights>, Error> {
        let parts = match matrix {
            Matrix::Packed(weights) => return Ok(Arc::clone(weights)),
            Matrix::Stacked(parts) => parts,
        };
        if let [only] = &parts[..]
            && let Some((_, weights)) =
                self.packed.iter().find(|(other, _)| other.starts_with(only))
        {
            return Ok(Arc::clone(weights));
        }
        let (rows, runs) = if gated { interleaved(parts) } else { stacked(parts) };
        let (format, [_, columns]) = (matrix.format(), matrix.shape());
        let mut weights = Weights::zeroed(&mut self.arena, format, rows, columns)
            .map_err(|_| Error::NoRoomFor("the weights"))?;

        let (isa, failure) = (self.isa, OnceLock::new());
        let mut panels = Vec::from_iter(weights.panels_mut());
        pool.for_each_chunk_with(&mut self.buffers, &mut panels, 1, |values, _, panel| {
            if let Err(error) = fill(isa, &mut panel[0], &runs, values) {
                _ = failure.set(error);
            }
        });
        parts.iter().for_each(|part| part.storage().release());
        let weights = failure
            .into_inner()
            .map_or(Ok(Arc::new(weights)), |error| Err(Error::Parameter(error)))?;
        if let [only] = &parts[..] {
            self.packed.push((only.clone(), Arc::clone(&weights)));
        }
        Ok(weights)
    }
}

fn stacked(parts: &[Parameter]) -> (usize, Vec<Run<'_>>) {
    let mut end = 0;
    let runs = Vec::from_iter(parts.iter().map(|part| {
        end += part.rows();
        Run { rows: end - part.rows()..end, part, first_row: 0 }
    }));
    (end, runs)
}

/// Each panel gets half a panel of gates, and then their values.
fn interleaved(parts: &[Parameter]) -> (usize, Vec<Run<'_>>) {
    const HALF: usize = PANEL_ROWS / 2;
    let outputs = parts[0].rows();
    let halves = 2 * outputs.div_ceil(HALF);
    let runs = (0..halves).map(|half| {
        let first_row = half / 2 * HALF;
        let rows = half * HALF..half * HALF + HALF.min(outputs - first_row);
        Run { rows, part: &parts[half % 2], first_row }
    });
    (halves * HALF, runs.collect())
}

/// `runs` are in order. Rows that none of them covers are zero.
fn fill(
    isa: Isa,
    panel: &mut PanelMut,
    runs: &[Run],
    values: &mut Vec<f32>,
) -> Result<(), BoxedError> {
    let (rows, columns) = (panel.rows(), runs[0].part.columns());
    let from_first = &runs[runs.partition_point(|run| run.rows.end <= rows.start)..];
    let own = from_first.iter().take_while(|run| run.rows.start < rows.end).map(|run| {
        let shared = run.rows.start.max(rows.start)..run.rows.end.min(rows.end);
        Run { first_row: run.first_row + shared.start - run.rows.start, rows: shared, ..*run }
    });
    let is_kept = |Run { part, .. }: &Run| {
        part.storage().format() == part.format() && part.storage().stored_row(0).is_some()
    };

    if !own.clone().all(|run| is_kept(&run)) {
        values.clear();
        values.resize(rows.len() * columns, 0.0);
        for Run { rows: target, part, first_row } in own.clone() {
            let values =
                &mut values[(target.start - rows.start) * columns..][..target.len() * columns];
            part.storage().read(first_row..first_row + target.len(), values)?;
        }
        panel.fill(isa, values);
    }
    // Blocks are only rearranged: rounding their values again could change them.
    let mut stored = [&[][..]; PANEL_ROWS];
    for Run { rows: target, part, first_row } in own.filter(is_kept) {
        let own = (first_row..).map_while(|row| part.storage().stored_row(row));
        target.zip(own).for_each(|(row, bytes)| stored[row - rows.start] = bytes);
    }
    panel.copy_stored_rows(isa, &stored[..rows.len()]);
    Ok(())
}
