//! Cuts a batch of outputs into boxes.

use std::ops::Range;

use cpu_kernels::convolution::Upcoming;

use super::Layout;
use crate::TensorShape;

/// Some pixels of some images, in every channel.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub images: Range<usize>,
    /// The rows, and the columns.
    pub pixels: [Range<usize>; 2],
}

impl Block {
    pub fn size(&self) -> BlockSize {
        BlockSize { images: self.images.len(), pixels: self.pixels.each_ref().map(Range::len) }
    }

    /// Adds the block's values in some `channels` of a tensor. Where channels are last, it adds as
    /// large a share of all of them, which lies together.
    pub fn announce(
        &self,
        tensor: *const f32,
        (shape, layout): (TensorShape, Layout),
        channels: Range<usize>,
        upcoming: &mut Upcoming,
    ) {
        let ([rows, columns], image_len) = (&self.pixels, shape.image_values());
        let TensorShape { height, width, .. } = shape;
        let (runs, len) = if columns.len() == width {
            (1, rows.len() * width)
        } else {
            (rows.len(), columns.len())
        };
        for image in self.images.clone() {
            if layout == Layout::ChannelsLast {
                for row in rows.start..rows.start + runs {
                    let corner = image * image_len + (row * width + columns.start) * shape.channels;
                    upcoming.add(
                        tensor.wrapping_add(corner + channels.start * len),
                        channels.len() * len,
                    );
                }
                continue;
            }
            if len == height * width {
                let first = image * image_len + channels.start * len;
                upcoming.add(tensor.wrapping_add(first), channels.len() * len);
                continue;
            }
            for channel in channels.clone() {
                let corner =
                    image * image_len + (channel * height + rows.start) * width + columns.start;
                for run in 0..runs {
                    upcoming.add(tensor.wrapping_add(corner + run * width), len);
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BlockSize {
    pub images: usize,
    pub pixels: [usize; 2],
}

impl BlockSize {
    pub fn volume(self) -> usize {
        self.images * self.pixels[0] * self.pixels[1]
    }
}

/// Blocks of one size, but for those at the far edges.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    /// The height and the width of an output plane.
    pub extent: [usize; 2],
    pub size: BlockSize,
}

impl Blocking {
    /// The sizes worth weighing: parts of one image, in multiples of `steps`, or whole images.
    pub fn candidates(batch: usize, extent: [usize; 2], steps: [usize; 2]) -> Vec<Self> {
        let [heights, widths] = [0, 1].map(|axis| even_parts(extent[axis], steps[axis]));
        let parts = heights
            .iter()
            .flat_map(|&rows| widths.iter().map(move |&columns| (1, [rows, columns])));
        let whole = even_parts(batch, 1).into_iter().map(|images| (images, extent));
        let sizes = parts.chain(whole).map(|(images, pixels)| BlockSize { images, pixels });
        sizes.map(|size| Self { extent, size }).collect()
    }

    pub fn count(&self, batch: usize) -> usize {
        let [down, across] = self.counts();
        batch.div_ceil(self.size.images) * down * across
    }

    /// The blocks cover every output once, in the order of memory.
    pub fn block(&self, batch: usize, index: usize) -> Block {
        let [down, across] = self.counts();
        let part =
            |index: usize, size: usize, end: usize| index * size..end.min((index + 1) * size);
        Block {
            images: part(index / (down * across), self.size.images, batch),
            pixels: [
                part(index / across % down, self.size.pixels[0], self.extent[0]),
                part(index % across, self.size.pixels[1], self.extent[1]),
            ],
        }
    }

    /// The different sizes among the blocks, each with how many have it.
    pub fn sizes(&self, batch: usize) -> impl Iterator<Item = (BlockSize, usize)> {
        let cut = |end: usize, size: usize| {
            [(size, end / size), (end % size, 1)]
                .into_iter()
                .filter(|&(len, count)| len * count > 0)
        };
        let Self { extent, size } = *self;
        cut(batch, size.images).flat_map(move |(images, deep)| {
            cut(extent[0], size.pixels[0]).flat_map(move |(rows, down)| {
                cut(extent[1], size.pixels[1]).map(move |(columns, across)| {
                    (BlockSize { images, pixels: [rows, columns] }, deep * down * across)
                })
            })
        })
    }

    fn counts(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.extent[axis].div_ceil(self.size.pixels[axis]))
    }
}

/// Sizes that cut `len` about evenly, from the whole down to one `step`, each a good deal less than
/// the one before.
fn even_parts(len: usize, step: usize) -> Vec<usize> {
    let steps = len.div_ceil(step);
    let smaller = |&size: &usize| (size > 1).then(|| steps.div_ceil(steps.div_ceil(size * 4 / 5)));
    std::iter::successors(Some(steps), smaller).map(|size| len.min(size * step)).collect()
}
