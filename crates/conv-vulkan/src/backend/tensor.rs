//! Tensors on the device: as image, quad, row and column, where a *quad* is four channels.
//!
//! One that is too large for a binding is cut into equal boxes, its *parts*, each with a buffer of
//! its own. They are whole images where an image fits, and else whole planes, rows or less.

use std::ops::Range;

use conv::TensorShape;

use vulkan::{Device, Download, Error, Finished, Sequence, Tensor};

pub(super) const LANES: usize = 4;

/// Some images, quads, rows and columns.
pub(super) type Region = [Range<usize>; 4];

/// A tensor of [`VulkanBackend`](super::VulkanBackend).
#[derive(Debug)]
pub struct VulkanTensor {
    pub(super) shape: TensorShape,
    pub(super) partition: Partition,
    pub(super) parts: Vec<Tensor>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Partition {
    extent: [usize; 4],
    /// Of a part that is not at a far edge.
    pub size: [usize; 4],
}

impl Partition {
    fn new(shape: TensorShape, most_words: usize) -> Self {
        let extent = [shape.batch, shape.channels.div_ceil(LANES), shape.height, shape.width];
        let (mut size, mut room) = ([1; 4], most_words / LANES);
        for axis in (0..4).rev() {
            size[axis] = extent[axis].clamp(1, room.max(1));
            room /= size[axis];
        }
        Self { extent, size }
    }

    fn counts(&self) -> [usize; 4] {
        std::array::from_fn(|axis| self.extent[axis].div_ceil(self.size[axis]))
    }

    /// The number of the part at this place among the parts.
    pub fn index(&self, place: [usize; 4]) -> usize {
        place.into_iter().zip(self.counts()).fold(0, |index, (at, count)| index * count + at)
    }

    pub fn region(&self, mut index: usize) -> Region {
        let (mut region, counts) = (Region::default(), self.counts());
        for axis in (0..4).rev() {
            let start = index % counts[axis] * self.size[axis];
            region[axis] = start..self.extent[axis].min(start + self.size[axis]);
            index /= counts[axis];
        }
        region
    }
}

fn words(region: &Region) -> usize {
    region.iter().map(Range::len).product::<usize>() * LANES
}

/// With the channels filled up to whole quads.
pub(super) fn image_words(shape: TensorShape) -> usize {
    TensorShape { channels: shape.channels.next_multiple_of(LANES), ..shape }.image_values()
}

impl VulkanTensor {
    /// At the start of a `buffer`, which other shaders may use too: as image, quad, row and column, where
    /// a quad has four channels.
    ///
    /// # Panics
    ///
    /// If the buffer is too small.
    pub fn within(buffer: &Tensor, shape: TensorShape) -> Self {
        assert!(shape.batch * image_words(shape) <= buffer.words());
        Self {
            shape,
            partition: Partition::new(shape, buffer.words()),
            parts: vec![buffer.clone()],
        }
    }

    pub(super) fn new(
        device: &Device,
        shape: TensorShape,
        most_words: usize,
    ) -> Result<Self, Error> {
        let partition = Partition::new(shape, most_words);
        let part = |index| device.tensor(words(&partition.region(index)));
        let parts = (0..partition.counts().iter().product()).map(part).collect::<Result<_, _>>()?;
        Ok(Self { shape, partition, parts })
    }

    /// The parts that have any of the first so many `images`, cut down to those.
    fn parts_of(&self, images: usize) -> impl Iterator<Item = (&Tensor, Region)> {
        self.parts.iter().enumerate().filter_map(move |(index, part)| {
            let mut region = self.partition.region(index);
            region[0].end = region[0].end.min(images);
            (!region[0].is_empty()).then_some((part, region))
        })
    }

    /// `values` are the first images, in NCHW order. Staging copies them anyway, so interleaving
    /// the channels on the way costs little.
    pub(super) fn upload(&self, sequence: &mut Sequence, values: &[f32]) -> Result<(), Error> {
        for (part, region) in self.parts_of(values.len() / self.shape.image_values()) {
            sequence.upload_with(part, words(&region), |staged| {
                let quads = bytemuck::cast_slice_mut::<u32, [f32; LANES]>(staged);
                for (starts, run) in self.runs(&region) {
                    let [a, b, c, d] = starts.map(|start| &values[start..][..run.len()]);
                    for (at, quad) in quads[run].iter_mut().enumerate() {
                        *quad = [a[at], b[at], c[at], d[at]];
                    }
                }
            })?;
        }
        Ok(())
    }

    pub(super) fn download(
        &self,
        sequence: &mut Sequence,
        images: usize,
    ) -> Result<Vec<Download>, Error> {
        self.parts_of(images)
            .map(|(part, region)| sequence.download(part, words(&region)))
            .collect()
    }

    /// Fills `values` with the images that [`VulkanTensor::download`] has fetched.
    pub(super) fn unpack(
        &self,
        finished: &Finished,
        downloads: &[Download],
        values: &mut [f32],
    ) -> Result<(), Error> {
        let images = values.len() / self.shape.image_values();
        for ((_, region), download) in self.parts_of(images).zip(downloads) {
            finished.with_words(download, |staged| {
                let quads = bytemuck::cast_slice::<u32, [f32; LANES]>(staged);
                for (starts, run) in self.runs(&region) {
                    // Backwards, so that the last channel overwrites the lanes that repeat it.
                    for (lane, start) in starts.into_iter().enumerate().rev() {
                        let channel = values[start..].iter_mut().zip(&quads[run.clone()]);
                        channel.for_each(|(value, quad)| *value = quad[lane]);
                    }
                }
            })?;
        }
        Ok(())
    }

    /// For each run of a part's quads that is a run in NCHW too: where its four channels start
    /// there, and its place in the part. Lanes past the last channel repeat that one.
    fn runs(
        &self,
        [images, quads, rows, columns]: &Region,
    ) -> impl Iterator<Item = ([usize; LANES], Range<usize>)> {
        let TensorShape { channels, height, width, .. } = self.shape;
        // A part that is narrower than the image has one row.
        let len = rows.len() * columns.len();
        let planes = images.clone().flat_map(|image| quads.clone().map(move |quad| (image, quad)));
        planes.enumerate().map(move |(index, (image, quad))| {
            let start = |lane: usize| {
                let channel = (quad * LANES + lane).min(channels - 1);
                ((image * channels + channel) * height + rows.start) * width + columns.start
            };
            (std::array::from_fn(start), index * len..(index + 1) * len)
        })
    }
}
