//! Writing an array in pieces.

use std::io::{self, Seek, SeekFrom, Write};

/// A `float32` array in C order, as version 1.0 of the format.
#[derive(Debug)]
pub struct Writer<W> {
    file: W,
    header_len: usize,
}

impl<W: Write + Seek> Writer<W> {
    /// Writes the header. The file is whole once every value has been written.
    pub fn new(mut file: W, shape: &[usize]) -> io::Result<Self> {
        let header = crate::header::for_floats(shape).ok_or(io::ErrorKind::InvalidInput)?;
        file.rewind()?;
        file.write_all(&header)?;
        Ok(Self { file, header_len: header.len() })
    }

    /// Writes `values`, from the element with the number `first` on.
    pub fn write_at(&mut self, first: usize, values: &[f32]) -> io::Result<()> {
        let offset = self.header_len as u64 + (first * size_of::<f32>()) as u64;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytemuck::cast_slice(values))
    }
}
