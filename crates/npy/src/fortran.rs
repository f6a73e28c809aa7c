//! Reads an array in Fortran order row by row, where a *row* is one index of the first axis.
//!
//! That axis varies fastest in the file, so every row is spread over all of it. One pass sorts the
//! values into slabs of neighbouring rows, in a temporary file. A slab is then read whole, and
//! turned in memory.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tempfile::SpooledTempFile;

use crate::Error;
use crate::error::zeroed;
use crate::stream::Stream;

/// The floats that are held at once, unless a row has more.
pub(crate) const SLAB_LEN: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Slabs {
    /// Slab after slab, each still in Fortran order. A single one stays in memory.
    sorted: SpooledTempFile,
    /// Of a row.
    shape: Vec<usize>,
    rows: usize,
    slab_rows: usize,
    /// The rows that `values` has, and that have not been read yet.
    unread: Range<usize>,
    values: Vec<f32>,
}

impl Slabs {
    /// The array has two axes or more, and is not empty.
    pub fn sort(stream: &mut Stream, slab_len: usize) -> Result<Self, Error> {
        let (rows, shape) = (stream.header.shape[0], stream.header.shape[1..].to_vec());
        let row_len: usize = shape.iter().product();
        let slab_rows = (slab_len / row_len).clamp(1, rows);
        let mut sorted = SpooledTempFile::new(slab_len * size_of::<f32>());

        let positions_at_once = (slab_len / rows).clamp(1, row_len);
        let (mut values, mut piece) = (zeroed(positions_at_once * rows)?, Vec::new());
        for position in (0..row_len).step_by(positions_at_once) {
            let values = &mut values[..positions_at_once.min(row_len - position) * rows];
            stream.read(values)?;
            for first in (0..rows).step_by(slab_rows) {
                let slab = first..rows.min(first + slab_rows);
                piece.clear();
                piece.extend(values.chunks(rows).flat_map(|all| &all[slab.clone()]));
                let offset = (first * row_len + position * slab.len()) * size_of::<f32>();
                sorted.seek(SeekFrom::Start(offset as u64)).map_err(Error::Reorder)?;
                sorted.write_all(cast_slice::<f32, u8>(&piece)).map_err(Error::Reorder)?;
            }
        }
        sorted.rewind().map_err(Error::Reorder)?;
        Ok(Self {
            sorted,
            shape,
            rows,
            slab_rows,
            unread: 0..0,
            values: zeroed(slab_rows * row_len)?,
        })
    }

    /// The next rows, in C order.
    pub fn read(&mut self, rows: &mut [f32]) -> Result<(), Error> {
        let row_len = self.shape.iter().product();
        for row in rows.chunks_mut(row_len) {
            if self.unread.is_empty() {
                self.unread.end = self.rows.min(self.unread.end + self.slab_rows);
                let slab = &mut self.values[..self.unread.len() * row_len];
                self.sorted.read_exact(cast_slice_mut(slab)).map_err(Error::Reorder)?;
            }
            let index = self.unread.start % self.slab_rows;
            turn(&self.values[index..], index + self.unread.len(), &self.shape, row);
            self.unread.start += 1;
        }
        Ok(())
    }
}

/// Copies an array of `shape` to C order, from Fortran order with its elements `step` apart.
fn turn(source: &[f32], step: usize, shape: &[usize], target: &mut [f32]) {
    match shape {
        [len, rest @ ..] if !rest.is_empty() => {
            for (index, part) in target.chunks_mut(target.len() / len).enumerate() {
                turn(&source[index * step..], step * len, rest, part);
            }
        }
        _ => target.iter_mut().zip(source.iter().step_by(step)).for_each(|(to, from)| *to = *from),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(test_support::seeded(200))]

        #[test]
        fn any_slab_length_gives_c_order(
            shape in [1..9_usize, 1..5_usize, 1..6_usize],
            slab_len in 1..200_usize,
            rows_at_once in 1..4_usize,
        ) {
            let [rows, height, width] = shape;
            let line = |at: usize| at % rows * height + at / rows % height;
            let value = |at: usize| (line(at) * width + at / rows / height) as f32;
            let stored = Vec::from_iter((0..rows * height * width).map(value));
            let mut header = crate::header::written("f4", &shape).unwrap();
            let order = header.windows(5).position(|word| word == b"False").unwrap();
            header[order..order + 5].copy_from_slice(b"True ");
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(&[&header, cast_slice(&stored)].concat()).unwrap();

            let mut slabs = Slabs::sort(&mut Stream::new(file.reopen().unwrap()).unwrap(), slab_len).unwrap();
            let mut values = vec![f32::NAN; stored.len()];
            for rows in values.chunks_mut(rows_at_once * height * width) {
                slabs.read(rows).unwrap();
            }
            prop_assert_eq!(values, Vec::from_iter((0..stored.len()).map(|at| at as f32)));
        }
    }
}
