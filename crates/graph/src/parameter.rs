//! Handles on learnt values, which are only read when a device loads them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cpu_kernels::WeightFormat;

use crate::{BoxedError, Error};

/// Where a [`Parameter`]'s values are: in a file, or in memory.
pub trait Storage: Send + Sync {
    /// Fills `values` with these `rows`, end to end.
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError>;

    /// The format of the stored values, which a device keeps unless it is told otherwise.
    fn format(&self) -> WeightFormat {
        WeightFormat::F32
    }

    /// A row's blocks as GGUF has them, if they are at hand. They are then not rounded again.
    fn stored_row(&self, _row: usize) -> Option<&[u8]> {
        None
    }

    /// A device has made its copy, so memory that only caches a file can be given up.
    fn release(&self) {}
}

impl Storage for Vec<f32> {
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        let first = rows.start * (values.len() / rows.len().max(1));
        values.copy_from_slice(self.get(first..first + values.len()).ok_or("too few values")?);
        Ok(())
    }
}

/// A matrix of weights, or with one row a vector.
#[derive(Clone)]
pub struct Parameter {
    name: Arc<str>,
    rows: usize,
    columns: usize,
    format: WeightFormat,
    storage: Arc<dyn Storage>,
}

impl Parameter {
    /// `name` is for listings and errors.
    pub fn new(name: &str, [rows, columns]: [usize; 2], storage: Arc<dyn Storage>) -> Self {
        Self { name: name.into(), rows, columns, format: storage.format(), storage }
    }

    /// A vector that is in memory.
    pub fn vector(name: &str, values: Vec<f32>) -> Self {
        Self::new(name, [1, values.len()], Arc::new(values))
    }

    /// Has a device round a matrix to `format` as it loads it.
    pub fn converted_to(self, format: WeightFormat) -> Self {
        Self { format, ..self }
    }

    /// As it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of outputs of a matrix.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs of a matrix, or the length of a vector.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The format on a device.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// Where its values are.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// All values as they are stored, row by row.
    pub fn read_all(&self) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; self.rows * self.columns];
        self.storage.read(0..self.rows, &mut values).map_err(Error::Parameter)?;
        self.storage.release();
        Ok(values)
    }

    /// Whether one copy on a device can serve both, as for tied embeddings.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.starts_with(other) && self.rows == other.rows
    }

    pub(crate) fn starts_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
            && (self.columns, self.format) == (other.columns, other.format)
            && self.rows >= other.rows
    }

    /// Of a matrix.
    pub(crate) fn some_rows(&self, rows: Range<usize>) -> Self {
        let storage = match rows.start {
            0 => Arc::clone(&self.storage),
            first => Arc::new(LaterRows { whole: Arc::clone(&self.storage), first }),
        };
        Self { name: self.name_of_part(&rows, self.rows), rows: rows.len(), storage, ..*self }
    }

    /// Of a vector.
    pub(crate) fn some_columns(&self, columns: Range<usize>) -> Self {
        let (name, len) = (self.name_of_part(&columns, self.columns), columns.len());
        let storage = Arc::new(SomeColumns { whole: self.clone(), columns });
        Self { name, columns: len, storage, ..*self }
    }

    fn name_of_part(&self, part: &Range<usize>, all: usize) -> Arc<str> {
        if part.len() == all {
            self.name.clone()
        } else {
            format!("{}[{part:?}]", self.name).into()
        }
    }
}

struct LaterRows {
    whole: Arc<dyn Storage>,
    first: usize,
}

impl Storage for LaterRows {
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        self.whole.read(self.first + rows.start..self.first + rows.end, values)
    }

    fn format(&self) -> WeightFormat {
        self.whole.format()
    }

    fn stored_row(&self, row: usize) -> Option<&[u8]> {
        self.whole.stored_row(self.first + row)
    }

    fn release(&self) {
        self.whole.release();
    }
}

struct SomeColumns {
    whole: Parameter,
    columns: Range<usize>,
}

impl Storage for SomeColumns {
    fn read(&self, _: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        let mut all = vec![0.0; self.whole.columns];
        self.whole.storage.read(0..1, &mut all)?;
        values.copy_from_slice(&all[self.columns.clone()]);
        Ok(())
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}[{}, {}]", self.name, self.format, self.rows, self.columns)
    }
}
