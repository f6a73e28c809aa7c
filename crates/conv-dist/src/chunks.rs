//! How a batch is cut up: into parts of whole images, or each image into bands of rows.

use std::ops::Range;

use conv::Shape;

use crate::Error;

/// A chunk's input and output together have at most this many floats, unless its rows are very long.
const MOST_VALUES: usize = 4 << 20;
/// An image with more is divided on any number of ranks, and no band has more unless it is one row.
const LARGEST_IMAGE: usize = 16 << 20;
/// A band with fewer would not pay for its messages.
const FEWEST_VALUES: usize = 32 << 10;
/// With at least so many for each rank, a faster one can take more.
const FOR_EACH_RANK: usize = 4;
/// Both neighbours read a halo, and the transforms compute it. So a band has so many times its rows.
const HALOS_IN_A_BAND: usize = 6;
/// Winograd's tiles of 2, 4 and 6 rows all divide it.
const ROW_STEP: usize = 12;

/// Part number `index` of `len` things. No two of the `parts` differ by more than one.
pub(crate) fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunks {
    /// Of the whole batch.
    pub shape: Shape,
    pub parts: usize,
    /// The output's rows that each chunk computes. If those are not all, a part is one image.
    pub band_rows: usize,
}

fn image_values(shape: &Shape) -> usize {
    shape.input().image_values().saturating_add(shape.output().image_values())
}

impl Chunks {
    /// Where the batch allows, the ranks divide their number.
    pub fn of_whole_images(shape: Shape, ranks: usize) -> Self {
        let batch = shape.input().batch;
        let fewest = batch.div_ceil((MOST_VALUES / image_values(&shape)).max(1));
        let wanted = if ranks == 1 { fewest } else { fewest.max(FOR_EACH_RANK * ranks) };
        Self {
            shape,
            parts: wanted.next_multiple_of(ranks).min(batch),
            band_rows: shape.output().height,
        }
    }

    /// Likewise, but images are divided if they are large, or too few for the ranks.
    pub fn in_bands(shape: Shape, ranks: usize) -> Self {
        let (batch, down) = (shape.input().batch, shape.axes()[0]);
        let rows_of = |values: usize| (values / image_values(&shape).div_ceil(down.output)).max(1);
        let halo = ((down.taps - 1) * down.dilation).div_ceil(down.stride);
        let thinnest =
            rows_of(FEWEST_VALUES).max(HALOS_IN_A_BAND * halo).min(rows_of(LARGEST_IMAGE));

        let mut rows = down.output;
        if image_values(&shape) > LARGEST_IMAGE {
            rows = rows_of(MOST_VALUES);
        }
        if batch < FOR_EACH_RANK * ranks && !batch.is_multiple_of(ranks) && rows >= 2 * thinnest {
            rows = rows.min(down.output.div_ceil((FOR_EACH_RANK * ranks).div_ceil(batch)));
        }
        let rows = rows.max(thinnest);
        if rows >= down.output {
            return Self::of_whole_images(shape, ranks);
        }
        let band_rows = if rows > ROW_STEP { rows / ROW_STEP * ROW_STEP } else { rows };
        Self { shape, parts: batch, band_rows }
    }

    /// Of each part.
    pub fn bands(&self) -> usize {
        self.shape.output().height.div_ceil(self.band_rows)
    }

    pub fn count(&self) -> usize {
        self.parts * self.bands()
    }

    pub fn images(&self, chunk: usize) -> Range<usize> {
        even_part(self.shape.input().batch, self.parts, chunk / self.bands())
    }

    /// The output's. The last band computes more than those.
    pub fn rows(&self, chunk: usize) -> Range<usize> {
        let first = chunk % self.bands() * self.band_rows;
        first..self.shape.output().height.min(first + self.band_rows)
    }

    /// The input's rows that the chunk holds. A band's take in its halo, and the padding above and below.
    pub fn input_rows(&self, chunk: usize) -> Range<isize> {
        let down = self.shape.axes()[0];
        if self.bands() == 1 {
            return 0..down.input as isize;
        }
        let first = (self.rows(chunk).start * down.stride) as isize - down.padding as isize;
        first
            ..first
                + ((self.band_rows - 1) * down.stride + (down.taps - 1) * down.dilation + 1)
                    as isize
    }

    /// The shape of the first chunk, which no other exceeds.
    pub fn largest(&self) -> Result<Shape, Error> {
        let (mut input, mut geometry) = (self.shape.input(), self.shape.geometry());
        (input.batch, input.height) =
            (input.batch.div_ceil(self.parts.max(1)), self.input_rows(0).len());
        geometry.padding[0] *= usize::from(self.bands() == 1);
        Ok(Shape::new(input, self.shape.filter(), geometry)?)
    }
}

#[cfg(test)]
mod tests {
    use conv::Geometry;

    use super::*;

    fn sizes(batch: usize, side: usize, ranks: usize) -> Vec<usize> {
        let shape = Shape::new([batch, 1, side, side], [1; 4], Geometry::default()).unwrap();
        let chunks = Chunks::of_whole_images(shape, ranks);
        (0..chunks.count()).map(|chunk| chunks.images(chunk).len()).collect()
    }

    #[test]
    fn remainders_are_spread_and_chunks_stay_small() {
        assert_eq!(sizes(19, 8, 2), [3, 3, 3, 2, 2, 2, 2, 2]);
        assert_eq!(sizes(2, 8, 5), [1, 1]);
        assert_eq!(sizes(0, 8, 3), [0; 0]);
        assert_eq!(sizes(7, 1024, 1), [2, 2, 2, 1]);
        assert_eq!(sizes(3, 4096, 1), [1, 1, 1]);
    }

    #[test]
    fn images_are_divided_if_they_are_large_or_too_few() {
        let band_rows = |batch, side, taps: usize, ranks| {
            let geometry = Geometry::default().with_padding([taps / 2; 2]);
            let shape = Shape::new([batch, 64, side, side], [64, 64, taps, taps], geometry);
            Chunks::in_bands(shape.unwrap(), ranks).band_rows
        };
        assert_eq!([1, 2, 9].map(|batch| band_rows(batch, 200, 3, 2)), [24, 200, 200]);
        assert_eq!([band_rows(1, 200, 3, 1), band_rows(1, 20, 3, 2)], [200, 20]);
        assert_eq!([3, 15].map(|taps| band_rows(8, 2048, taps, 1)), [12, 60]);
    }
}
