//! Writing an array in pieces.

use std::io::{self, ErrorKind, Seek, SeekFrom, Write};

use crate::element::Element;
use crate::header;

const INTEGER_CODES: [&str; 9] = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"];

/// An array in C order, as version 1.0 of the format.
#[derive(Debug)]
pub struct Writer<W> {
    file: W,
    header_len: usize,
    code: &'static str,
    element_bytes: usize,
}

impl<W: Write + Seek> Writer<W> {
    /// Writes the header of a `float32` array. The file is whole once every value has been written.
    pub fn new(file: W, shape: &[usize]) -> io::Result<Self> {
        Self::with_code(file, shape, "f4", size_of::<f32>())
    }

    /// Likewise for integers, by NumPy's `name` for them, or `bool`. Each value that it is then given
    /// is the bits of an `i32`.
    pub fn of_integers(file: W, shape: &[usize], name: &str) -> io::Result<Self> {
        let mut all =
            INTEGER_CODES.into_iter().filter_map(|code| Some((code, Element::parse(code)?)));
        let (code, element) = all.find(|it| it.1.name == name).ok_or(ErrorKind::InvalidInput)?;
        Self::with_code(file, shape, code, element.bytes)
    }

    fn with_code(
        mut file: W,
        shape: &[usize],
        code: &'static str,
        element_bytes: usize,
    ) -> io::Result<Self> {
        let header = header::written(code, shape).ok_or(ErrorKind::InvalidInput)?;
        file.rewind()?;
        file.write_all(&header)?;
        Ok(Self { file, header_len: header.len(), code, element_bytes })
    }

    /// The bytes of the whole file, if its array has so many `elements`.
    pub fn file_len(&self, elements: usize) -> u64 {
        (elements as u64)
            .saturating_mul(self.element_bytes as u64)
            .saturating_add(self.header_len as u64)
    }

    /// For an array whose length shows only at its end. It fails if the header would grow, which that
    /// of a matrix never does.
    pub fn set_shape(&mut self, shape: &[usize]) -> io::Result<()> {
        let header = header::written(self.code, shape).filter(|it| it.len() == self.header_len);
        let header = header.ok_or(ErrorKind::InvalidInput)?;
        self.file.rewind()?;
        self.file.write_all(&header)
    }

    /// Writes `values`, from the element with the number `first` on.
    pub fn write_at(&mut self, first: usize, values: &[f32]) -> io::Result<()> {
        let len = self.element_bytes;
        self.file.seek(SeekFrom::Start(self.header_len as u64 + (first * len) as u64))?;
        if len == size_of::<f32>() {
            return self.file.write_all(bytemuck::cast_slice(values));
        }
        let skipped = if cfg!(target_endian = "big") { size_of::<i64>() - len } else { 0 };
        let bytes = |value: &f32| {
            i64::from(value.to_bits().cast_signed())
                .to_ne_bytes()
                .into_iter()
                .skip(skipped)
                .take(len)
        };
        self.file.write_all(&Vec::from_iter(values.iter().flat_map(bytes)))
    }
}
