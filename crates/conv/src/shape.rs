//! The sizes of tensors, convolutions and poolings.

use std::fmt;
use std::ops::Range;

use crate::Error;

/// The longest side, stride, padding or dilation. The product of any two then fits a word.
const MOST: usize = (1 << (usize::BITS / 2 - 1)) - 1;

/// A batch of images, in NCHW order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorShape {
    /// The number of images, which may be zero.
    pub batch: usize,
    /// The channels of each.
    pub channels: usize,
    /// The rows of each channel.
    pub height: usize,
    /// The pixels of each row.
    pub width: usize,
}

impl TensorShape {
    /// The number of values, or `usize::MAX` if there are more.
    pub fn values(self) -> usize {
        self.image_values().saturating_mul(self.batch)
    }

    /// Likewise, in one image.
    pub fn image_values(self) -> usize {
        self.height.saturating_mul(self.width).saturating_mul(self.channels)
    }

    /// The same images, in another number.
    pub fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// For backends: fails if the images are empty, or too large to address.
    pub fn check(self, what: &'static str) -> Result<(), Error> {
        let most_values = isize::MAX as usize / size_of::<f32>();
        if self.image_values() == 0 {
            Err(Error::Empty(what, self))
        } else if self.values().max(self.image_values()) > most_values
            || self.height.max(self.width) > MOST
        {
            Err(Error::TooLarge(what, self))
        } else {
            Ok(())
        }
    }

    /// For backends: fails unless a slice of `len` values fills a tensor of this shape.
    pub fn check_len(self, len: usize) -> Result<(), Error> {
        Error::check_len("slice", len, self.values())
    }

    /// For backends: fails unless `output` has one pixel for each channel of this shape.
    pub fn check_global_pooling(self, output: Self) -> Result<(), Error> {
        output.must_be(Self { height: 1, width: 1, ..self }, "output")
    }

    fn must_be(self, expected: Self, what: &'static str) -> Result<(), Error> {
        if self == expected {
            Ok(())
        } else {
            Err(Error::Mismatch { what, expected, actual: self })
        }
    }
}

impl From<[usize; 4]> for TensorShape {
    fn from([batch, channels, height, width]: [usize; 4]) -> Self {
        Self { batch, channels, height, width }
    }
}

impl From<TensorShape> for [usize; 4] {
    fn from(shape: TensorShape) -> Self {
        [shape.batch, shape.channels, shape.height, shape.width]
    }
}

impl fmt::Display for TensorShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}×{}×{}×{}", self.batch, self.channels, self.height, self.width)
    }
}

/// How filters move over an image. Each pair is vertical, then horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Geometry {
    /// The pixels from one window to the next. By default 1.
    pub stride: [usize; 2],
    /// The zeros on both sides of the image. By default none.
    pub padding: [usize; 2],
    /// The pixels from one tap to the next. By default 1.
    pub dilation: [usize; 2],
    /// Channels and filters are cut into this many groups, and a filter sees only its own group's
    /// channels. By default 1.
    pub groups: usize,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1 }
    }
}

impl Geometry {
    /// Replaces the stride.
    pub fn with_stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Replaces the padding.
    pub fn with_padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Replaces the dilation.
    pub fn with_dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Replaces the number of groups.
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// One direction of a convolution or a pooling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Axis {
    /// The input's pixels, without the padding.
    pub input: usize,
    /// The pixels that a window reads.
    pub taps: usize,
    /// The pixels from one window to the next.
    pub stride: usize,
    /// The pixels added on each side.
    pub padding: usize,
    /// The pixels from one tap to the next.
    pub dilation: usize,
    /// The output's pixels.
    pub output: usize,
}

impl Axis {
    /// The pixel that `tap` reads for `output`. In the padding it is negative, or past the end.
    pub(crate) fn position(self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding as isize
    }

    /// Likewise, or `None` in the padding.
    pub(crate) fn pixel(self, output: usize, tap: usize) -> Option<usize> {
        usize::try_from(self.position(output, tap)).ok().filter(|&pixel| pixel < self.input)
    }

    /// The pixels from the first that so many neighbouring outputs read to the last.
    pub(crate) fn reach(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// The pixels within that reach, without the padding.
    pub(crate) fn pixels_read(self, outputs: &Range<usize>) -> Range<usize> {
        let first = self.position(outputs.start, 0);
        let clamp = |pixel: isize| pixel.clamp(0, self.input as isize) as usize;
        clamp(first)..clamp(first + self.reach(outputs.len()) as isize)
    }

    /// Whether windows or taps are so far apart that the pixels between them cannot be copied too.
    pub(crate) fn is_sparse(self) -> bool {
        self.stride.max(self.dilation) > 1024
    }

    fn both(input: TensorShape, taps: [usize; 2], geometry: Geometry) -> Result<[Self; 2], Error> {
        let Geometry { stride, padding, dilation, .. } = geometry;
        for axis in 0..2 {
            within("stride", stride[axis], 1, MOST)?;
            within("padding", padding[axis], 0, MOST)?;
            within("dilation", dilation[axis], 1, MOST)?;
        }
        let input = [input.height, input.width];
        let span = [0, 1].map(|axis| (taps[axis] - 1) * dilation[axis] + 1);
        let padded = [0, 1].map(|axis| input[axis] + 2 * padding[axis]);
        if span[0] > padded[0] || span[1] > padded[1] {
            return Err(Error::FilterTooLarge { span, padded });
        }
        Ok([0, 1].map(|axis| Self {
            input: input[axis],
            taps: taps[axis],
            stride: stride[axis],
            padding: padding[axis],
            dilation: dilation[axis],
            output: (padded[axis] - span[axis]) / stride[axis] + 1,
        }))
    }
}

fn within(what: &'static str, value: usize, least: usize, most: usize) -> Result<(), Error> {
    let fits = (least..=most).contains(&value);
    if fits { Ok(()) } else { Err(Error::OutOfRange { what, value, least, most }) }
}

/// The sizes of a convolution, which fit together and do not overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    input: TensorShape,
    filters: usize,
    groups: usize,
    axes: [Axis; 2],
}

impl Shape {
    /// `input` is NCHW. `filter` is KCRS: the number of filters, and the channels, rows and columns
    /// of each.
    pub fn new(
        input: impl Into<TensorShape>,
        filter: [usize; 4],
        geometry: Geometry,
    ) -> Result<Self, Error> {
        let (input, groups) = (input.into(), geometry.groups);
        let [filters, channels, rows, columns] = filter;
        input.check("input")?;
        if filters == 0 {
            return Err(Error::Empty("filter", filter.into()));
        }
        TensorShape::from(filter).check("filter")?;
        within("number of groups", groups, 1, MOST)?;
        if channels.checked_mul(groups) != Some(input.channels) {
            return Err(Error::Channels { input: input.channels, filter: channels, groups });
        }
        if !filters.is_multiple_of(groups) {
            return Err(Error::Groups { filters, groups });
        }
        let axes = Axis::both(input, [rows, columns], geometry)?;
        let shape = Self { input, filters, groups, axes };
        shape.output().check("output")?;
        Ok(shape)
    }

    /// The images that go in.
    pub fn input(&self) -> TensorShape {
        self.input
    }

    /// The images that come out, with a channel for each filter.
    pub fn output(&self) -> TensorShape {
        [self.input.batch, self.filters, self.axes[0].output, self.axes[1].output].into()
    }

    /// The filters' KCRS.
    pub fn filter(&self) -> [usize; 4] {
        [self.filters, self.group_channels(), self.axes[0].taps, self.axes[1].taps]
    }

    /// As it was given.
    pub fn geometry(&self) -> Geometry {
        Geometry {
            stride: self.axes.map(|axis| axis.stride),
            padding: self.axes.map(|axis| axis.padding),
            dilation: self.axes.map(|axis| axis.dilation),
            groups: self.groups,
        }
    }

    /// The vertical one, and the horizontal one.
    pub fn axes(&self) -> [Axis; 2] {
        self.axes
    }

    /// The number of groups.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The input channels of each group.
    pub fn group_channels(&self) -> usize {
        self.input.channels / self.groups
    }

    /// The filters of each group.
    pub fn group_filters(&self) -> usize {
        self.filters / self.groups
    }

    /// The weights of one filter, which is the number of terms in each sum.
    pub fn depth(&self) -> usize {
        self.group_channels() * self.axes[0].taps * self.axes[1].taps
    }

    /// Whether each channel has one filter of its own.
    pub fn is_depthwise(&self) -> bool {
        self.group_channels() == 1 && self.group_filters() == 1
    }

    /// Whether each output reads just the pixel in its own place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| (axis.taps, axis.stride, axis.padding) == (1, 1, 0))
    }

    /// The multiplications and additions of a direct convolution.
    pub fn operations(&self) -> f64 {
        2.0 * self.output().values() as f64 * self.depth() as f64
    }

    /// The same convolution of another number of images.
    pub fn with_batch(&self, batch: usize) -> Result<Self, Error> {
        Self::new(self.input.with_batch(batch), self.filter(), self.geometry())
    }

    /// For backends: fails unless the tensors fit this convolution. Their batch may be any.
    pub fn check_tensors(
        &self,
        input: TensorShape,
        residual: Option<TensorShape>,
        output: TensorShape,
    ) -> Result<(), Error> {
        input.must_be(self.input.with_batch(input.batch), "input")?;
        output.must_be(self.output().with_batch(input.batch), "output")?;
        residual.map_or(Ok(()), |residual| residual.must_be(output, "residual"))
    }

    /// For backends that overlap transfers with work, and fill channels up to a multiple of
    /// `lanes`: the images in each chunk of a `batch`. A chunk's input and output have at `most` so
    /// many values, unless one image has more.
    pub fn chunk_images(&self, batch: usize, lanes: usize, most: usize) -> usize {
        let [input, output] = [self.input, self.output()].map(|shape| {
            TensorShape { channels: shape.channels.next_multiple_of(lanes), ..shape }.image_values()
        });
        let image_len = input.saturating_add(output);
        // Four chunks leave something to overlap, unless they would be tiny.
        let wanted = batch.div_ceil(4).max((1 << 20) / image_len);
        wanted.min(most / image_len).min(batch).max(1)
    }

    /// For backends: the number of images in slices of these lengths, which must agree.
    pub fn batch_of(&self, input_len: usize, output_len: usize) -> Result<usize, Error> {
        let batch = input_len.div_ceil(self.input.image_values());
        Error::check_len("input", input_len, self.input.with_batch(batch).values())?;
        Error::check_len("output", output_len, self.output().with_batch(batch).values())?;
        Ok(batch)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} with {}", self.input, TensorShape::from(self.filter()))?;
        let Geometry { stride, padding, dilation, groups } = self.geometry();
        for (name, pair, usual) in
            [("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)]
        {
            match pair {
                _ if pair == [usual; 2] => {}
                [down, across] if down == across => write!(f, ", {name} {down}")?,
                [down, across] => write!(f, ", {name} {down},{across}")?,
            }
        }
        if groups == 1 { Ok(()) } else { write!(f, ", {groups} groups") }
    }
}

/// The windows of a max pooling. Each pair is vertical, then horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pooling {
    window: [usize; 2],
    geometry: Geometry,
}

impl Pooling {
    /// The padding is at most half of the window, so that every window holds a pixel.
    pub fn new(window: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Result<Self, Error> {
        for axis in 0..2 {
            within("window", window[axis], 1, MOST)?;
            within("stride", stride[axis], 1, MOST)?;
            within("padding", padding[axis], 0, window[axis] / 2)?;
        }
        Ok(Self { window, geometry: Geometry { stride, padding, ..Geometry::default() } })
    }

    /// What comes out for `input`.
    pub fn output(&self, input: TensorShape) -> Result<TensorShape, Error> {
        let [height, width] = self.axes(input)?.map(|axis| axis.output);
        Ok(TensorShape { height, width, ..input })
    }

    /// For backends: the vertical and the horizontal axis, if the tensors fit this pooling.
    pub fn check_tensors(
        &self,
        input: TensorShape,
        output: TensorShape,
    ) -> Result<[Axis; 2], Error> {
        output.must_be(self.output(input)?, "output")?;
        self.axes(input)
    }

    pub(crate) fn axes(&self, input: TensorShape) -> Result<[Axis; 2], Error> {
        input.check("input")?;
        Axis::both(input, self.window, self.geometry)
    }
}
