//! Weights as a layer wants them, from tensors that a file has fused, split or reordered. Nothing is read
//! until a device loads them, and stored blocks are passed on as they are.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use cpu_kernels::WeightFormat;
use graph::{BoxedError, Parameter, Storage};

/// A matrix of so many `rows`, each of which `source` finds in `whole`.
pub fn rows(
    whole: &Parameter,
    rows: usize,
    source: impl Fn(usize) -> usize + Send + Sync + 'static,
) -> Parameter {
    gathered(vec![whole.clone()], rows, move |row| (0, source(row)))
}

/// Cuts a matrix into parts with these numbers of rows.
pub fn split<const N: usize>(whole: &Parameter, lens: [usize; N]) -> [Parameter; N] {
    let mut end = 0;
    lens.map(|len| {
        let first = end;
        end += len;
        rows(whole, len, move |row| first + row)
    })
}

/// Parts a matrix in which runs of so many rows take turns.
pub fn alternating(whole: &Parameter, run: usize) -> [Parameter; 2] {
    [0, run].map(|first| {
        rows(whole, whole.rows() / 2, move |row| row / run * 2 * run + first + row % run)
    })
}

/// Matrices of one shape, one after another.
pub fn stacked(parts: Vec<Parameter>) -> Parameter {
    let (count, len) = (parts.len(), parts[0].rows());
    gathered(parts, count * len, move |row| (row / len, row % len))
}

/// For a small tensor: a vector of so many values, which `change` makes of all of `whole`'s.
pub fn changed(
    whole: &Parameter,
    len: usize,
    change: impl Fn(&[f32], usize) -> f32 + Send + Sync + 'static,
) -> Parameter {
    Parameter::new(whole.name(), [1, len], Arc::new(Changed { whole: whole.clone(), change }))
}

/// `whole` has so many matrices one after another, and each is transposed.
pub fn transposed(whole: &Parameter, count: usize) -> Parameter {
    let (height, last) = (whole.rows() / count, Mutex::new(None));
    let storage = Arc::new(Transposed { whole: whole.clone(), height, last });
    Parameter::new(whole.name(), [count * whole.columns(), height], storage)
        .converted_to(whole.format())
}

fn gathered(
    parts: Vec<Parameter>,
    rows: usize,
    source: impl Fn(usize) -> (usize, usize) + Send + Sync + 'static,
) -> Parameter {
    let first = parts[0].clone();
    Parameter::new(first.name(), [rows, first.columns()], Arc::new(Gathered { parts, source }))
        .converted_to(first.format())
}

struct Gathered<F> {
    parts: Vec<Parameter>,
    /// A row's part, and its row in that.
    source: F,
}

impl<F: Fn(usize) -> (usize, usize) + Send + Sync> Storage for Gathered<F> {
    fn read(&self, mut rows: Range<usize>, mut values: &mut [f32]) -> Result<(), BoxedError> {
        while !rows.is_empty() {
            let (part, first) = (self.source)(rows.start);
            let len = rows
                .clone()
                .zip(first..)
                .take_while(|&(row, next)| (self.source)(row) == (part, next))
                .count();
            let run =
                values.split_off_mut(..len * self.parts[0].columns()).ok_or("too few values")?;
            self.parts[part].storage().read(first..first + len, run)?;
            rows.start += len;
        }
        Ok(())
    }

    fn format(&self) -> WeightFormat {
        self.parts[0].storage().format()
    }

    fn stored_row(&self, row: usize) -> Option<&[u8]> {
        let (part, row) = (self.source)(row);
        self.parts[part].storage().stored_row(row)
    }

    fn release(&self) {
        self.parts.iter().for_each(|part| part.storage().release());
    }
}

struct Changed<F> {
    whole: Parameter,
    change: F,
}

impl<F: Fn(&[f32], usize) -> f32 + Send + Sync> Storage for Changed<F> {
    fn read(&self, _: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        let mut all = vec![0.0; self.whole.rows() * self.whole.columns()];
        self.whole.storage().read(0..self.whole.rows(), &mut all)?;
        values.iter_mut().enumerate().for_each(|(at, value)| *value = (self.change)(&all, at));
        Ok(())
    }
}

struct Transposed {
    whole: Parameter,
    /// Of one matrix, as it is stored.
    height: usize,
    /// The matrix that was last read, with its number. Devices load one after another.
    last: Mutex<Option<(usize, Arc<Vec<f32>>)>>,
}

impl Transposed {
    fn matrix(&self, number: usize) -> Result<Arc<Vec<f32>>, BoxedError> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, values)) = last.as_ref().filter(|(known, _)| *known == number) {
            return Ok(Arc::clone(values));
        }
        let mut values = vec![0.0; self.height * self.whole.columns()];
        self.whole.storage().read(number * self.height..(number + 1) * self.height, &mut values)?;
        Ok(Arc::clone(&last.insert((number, Arc::new(values))).1))
    }
}

impl Storage for Transposed {
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        let width = self.whole.columns();
        for (row, values) in rows.zip(values.chunks_mut(self.height)) {
            let matrix = self.matrix(row / width)?;
            let column = matrix[row % width..].iter().step_by(width);
            values.iter_mut().zip(column).for_each(|(value, stored)| *value = *stored);
        }
        Ok(())
    }

    fn format(&self) -> WeightFormat {
        self.whole.storage().format()
    }

    fn release(&self) {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
