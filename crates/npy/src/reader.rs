//! Reading an array from front to back.

use std::path::Path;

use crate::Error;
use crate::error::zeroed;
use crate::fortran::{SLAB_LEN, Slabs};
use crate::stream::Stream;

/// An open file or pipe, whose array is read in C order.
#[derive(Debug)]
pub struct Reader {
    stream: Stream,
    /// Of an array in Fortran order, from the first read on.
    slabs: Option<Slabs>,
    values_left: usize,
}

impl Reader {
    /// Reads the header, and checks that the file is as long as that says.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let stream = Stream::open(path.as_ref())?;
        Ok(Self { values_left: stream.header.shape.iter().product(), stream, slabs: None })
    }

    /// The array's sizes, whose product does not overflow.
    pub fn shape(&self) -> &[usize] {
        &self.stream.header.shape
    }

    /// NumPy's name for the type of the elements, such as `float32` or `uint8`.
    pub fn element(&self) -> &'static str {
        self.stream.header.element.name
    }

    /// From now on each value is the bits of an `i32`, and an integer that does not fit is an error.
    /// Returns false, and changes nothing, if the elements are floats.
    pub fn keep_integers(&mut self) -> bool {
        let element = &mut self.stream.header.element;
        element.keeps_integers = !element.is_float();
        element.keeps_integers
    }

    /// Fills `values` with the next entries of the first axis, rounded to `f32`.
    ///
    /// An array in Fortran order of over 16 MB is first copied to the temporary folder.
    ///
    /// # Panics
    ///
    /// Unless `values` holds whole entries, and no more than are left.
    pub fn read(&mut self, values: &mut [f32]) -> Result<(), Error> {
        if values.is_empty() {
            return Ok(());
        }
        let entry_len = self.shape().iter().skip(1).product();
        assert!(values.len() <= self.values_left && values.len().is_multiple_of(entry_len));
        self.values_left -= values.len();
        if !self.stream.header.is_fortran || entry_len == 1 {
            return self.stream.read(values);
        }
        match &mut self.slabs {
            Some(slabs) => slabs.read(values),
            none => none.insert(Slabs::sort(&mut self.stream, SLAB_LEN)?).read(values),
        }
    }

    /// All values that are left.
    pub fn read_all(mut self) -> Result<Vec<f32>, Error> {
        let mut values = zeroed(self.values_left)?;
        self.read(&mut values).map(|()| values)
    }
}
