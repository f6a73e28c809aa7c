//! Reading an array from front to back, or from any place.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use crate::error::zeroed;
use crate::fortran::{SLAB_LEN, Slabs};
use crate::stream::Stream;
use crate::{Error, Writer};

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
        Self::new(File::open(path)?)
    }

    /// Likewise, for a `file` that stands at its start.
    pub fn new(file: File) -> Result<Self, Error> {
        let stream = Stream::new(file)?;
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

    /// Whether its first axis varies fastest in the file. Reading it then takes the memory of two entries of that axis.
    pub fn is_fortran(&self) -> bool {
        self.stream.header.is_fortran
    }

    /// Its file, if that can be read from any place: a regular one, in C order.
    pub fn seekable_file(&self) -> Option<&File> {
        (self.stream.is_regular && !self.is_fortran()).then_some(&self.stream.file)
    }

    /// Fills `values`, from the element with the number `first` on.
    ///
    /// # Panics
    ///
    /// Without a [seekable file](Reader::seekable_file), unless [`Reader::read`] would give the same.
    pub fn read_at(&mut self, first: usize, values: &mut [f32]) -> Result<(), Error> {
        if self.seekable_file().is_some() {
            return self.stream.seek(first).and_then(|()| self.stream.read(values));
        }
        assert_eq!(first + self.values_left, self.shape().iter().product::<usize>());
        self.read(values)
    }

    /// One that has a seekable file: this, or else a copy as `float32` in the temporary folder. Nothing
    /// may have been read.
    pub fn into_seekable(mut self) -> Result<Self, Error> {
        if self.seekable_file().is_some() {
            return Ok(self);
        }
        let (len, entry_len) = (self.values_left, self.shape().iter().skip(1).product::<usize>());
        let mut piece = zeroed(len.min(if self.is_fortran() { entry_len } else { SLAB_LEN }))?;
        let mut copy = tempfile::tempfile().map_err(Error::Copy)?;
        let mut writer = Writer::new(&copy, self.shape()).map_err(Error::Copy)?;
        for first in (0..len).step_by(piece.len().max(1)) {
            piece.truncate(len - first);
            if self.is_fortran() { self.read(&mut piece) } else { self.stream.read(&mut piece) }?;
            writer.write_at(first, &piece).map_err(Error::Copy)?;
        }
        copy.rewind().map_err(Error::Copy)?;
        Self::new(copy)
    }

    /// All values that are left.
    pub fn read_all(mut self) -> Result<Vec<f32>, Error> {
        let mut values = zeroed(self.values_left)?;
        self.read(&mut values).map(|()| values)
    }
}
