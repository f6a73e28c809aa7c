//! A file's elements, as floats, in the order in which they are stored.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use crate::Error;
use crate::header::Header;

/// Elements are converted in pieces that stay in the cache.
const PIECE: usize = 1 << 15;

#[derive(Debug)]
pub(crate) struct Stream {
    pub file: File,
    pub header: Header,
    /// As against a pipe.
    pub is_regular: bool,
    bytes_read: u64,
}

impl Stream {
    pub fn new(mut file: File) -> Result<Self, Error> {
        let (header, metadata) = (Header::read(&mut file)?, file.metadata()?);
        let stream = Self { file, header, is_regular: metadata.is_file(), bytes_read: 0 };
        // A pipe's length shows only at its end.
        match metadata.len().saturating_sub(stream.header.len) {
            found if stream.is_regular && found < stream.header.data_len => {
                Err(stream.cut_off(found))
            }
            _ => Ok(stream),
        }
    }

    /// Goes to the element with this number, in a regular file.
    pub fn seek(&mut self, element: usize) -> Result<(), Error> {
        self.bytes_read = (element * self.header.element.bytes) as u64;
        Ok(self.file.seek(SeekFrom::Start(self.header.len + self.bytes_read)).map(drop)?)
    }

    pub fn read(&mut self, values: &mut [f32]) -> Result<(), Error> {
        let element = self.header.element;
        if element.is_native() {
            return self.read_bytes(bytemuck::cast_slice_mut(values));
        }
        let mut bytes = vec![0; PIECE.min(values.len()) * element.bytes];
        for values in values.chunks_mut(PIECE) {
            let bytes = &mut bytes[..values.len() * element.bytes];
            self.read_bytes(bytes)?;
            element.convert(bytes, values)?;
        }
        Ok(())
    }

    /// Unlike `read_exact`, this keeps count.
    fn read_bytes(&mut self, mut bytes: &mut [u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            match self.file.read(bytes) {
                Ok(0) => return Err(self.cut_off(self.bytes_read)),
                Ok(len) => {
                    (self.bytes_read, bytes) = (self.bytes_read + len as u64, &mut bytes[len..]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn cut_off(&self, found: u64) -> Error {
        Error::CutOff { shape: self.header.shape.clone(), needed: self.header.data_len, found }
    }
}
