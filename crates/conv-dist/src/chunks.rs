//! How a batch is cut up, and the buffers that carry its chunks.

use std::ops::Range;

use conv::Shape;

use crate::Error;

/// A chunk's input and output together have at most this many floats, unless one image has more.
const MOST_VALUES: usize = 4 << 20;
/// With at least so many for each rank, a faster one can take more.
const FOR_EACH_RANK: usize = 4;

/// Part number `index` of `len` things. No two of the `parts` differ by more than one.
pub(crate) fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunks {
    /// Of the whole batch.
    pub shape: Shape,
    pub count: usize,
}

impl Chunks {
    /// Where the batch allows, the ranks divide their number.
    pub fn new(shape: Shape, ranks: usize) -> Self {
        let batch = shape.input().batch;
        let image_values = shape.input().image_values() + shape.output().image_values();
        let fewest = batch.div_ceil((MOST_VALUES / image_values).max(1));
        let wanted = if ranks == 1 { fewest } else { fewest.max(FOR_EACH_RANK * ranks) };
        Self { shape, count: wanted.next_multiple_of(ranks).min(batch) }
    }

    pub fn images(&self, chunk: usize) -> Range<usize> {
        even_part(self.shape.input().batch, self.count, chunk)
    }

    /// The shape of the first chunk, which no other exceeds.
    pub fn largest(&self) -> Result<Shape, Error> {
        Ok(self.shape.with_batch(self.shape.input().batch.div_ceil(self.count.max(1)))?)
    }
}

/// Buffers for chunks of inputs or of outputs, which are kept from run to run.
#[derive(Debug)]
pub(crate) struct Buffers {
    free: Vec<Vec<f32>>,
    image_len: usize,
}

impl Buffers {
    /// Their pages are only taken as they are written.
    pub fn new(count: usize, largest: conv::TensorShape) -> Result<Self, Error> {
        let free = (0..count).map(|_| zeroed(largest.values())).collect::<Result<_, _>>()?;
        Ok(Self { free, image_len: largest.image_values() })
    }

    pub fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    pub fn take(&mut self, images: usize) -> Option<Vec<f32>> {
        let mut buffer = self.free.pop()?;
        buffer.resize(images * self.image_len, 0.0);
        Some(buffer)
    }

    pub fn give_back(&mut self, buffer: Vec<f32>) {
        self.free.push(buffer);
    }
}

pub(crate) fn zeroed(len: usize) -> Result<Vec<f32>, conv::Error> {
    bytemuck::try_zeroed_vec(len).map_err(|()| conv::Error::OutOfMemory(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(batch: usize, side: usize, ranks: usize) -> Vec<usize> {
        let shape = Shape::new([batch, 1, side, side], [1; 4], conv::Geometry::default()).unwrap();
        let chunks = Chunks::new(shape, ranks);
        (0..chunks.count).map(|chunk| chunks.images(chunk).len()).collect()
    }

    #[test]
    fn remainders_are_spread_and_chunks_stay_small() {
        assert_eq!(sizes(19, 8, 2), [3, 3, 3, 2, 2, 2, 2, 2]);
        assert_eq!(sizes(2, 8, 5), [1, 1]);
        assert_eq!(sizes(0, 8, 3), [0; 0]);
        assert_eq!(sizes(7, 1024, 1), [2, 2, 2, 1]);
        assert_eq!(sizes(3, 4096, 1), [1, 1, 1]);
    }
}
