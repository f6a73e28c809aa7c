//! An array of any rank, among the values of a buffer.

use std::ops::Range;

/// The runs that a transposed view is read in at once, so that they share their lines of the cache.
const BAND: usize = 16;

/// Where each element lies. Transposing, slicing and broadcasting only change the view.
///
/// Elements are numbered in C order. An axis of length 1 always has the stride 0, so equal views
/// compare as equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayView {
    /// Each axis's length and stride.
    axes: Vec<(usize, isize)>,
    offset: usize,
}

impl ArrayView {
    /// All of a buffer, in C order.
    pub fn whole(shape: &[usize]) -> Self {
        let mut stride = 1_usize;
        let axes = shape.iter().rev().map(|&len| {
            let own = stride.cast_signed();
            stride = stride.saturating_mul(len);
            (len, own)
        });
        let axes = Vec::from_iter(axes);
        Self::new(axes.into_iter().rev(), 0)
    }

    /// From each axis's length and stride, and the place of the first element.
    pub fn new(axes: impl IntoIterator<Item = (usize, isize)>, offset: usize) -> Self {
        let axes = axes.into_iter().map(|(len, stride)| (len, if len > 1 { stride } else { 0 }));
        Self { axes: axes.collect(), offset }
    }

    /// As they were given.
    pub fn axes(&self) -> &[(usize, isize)] {
        &self.axes
    }

    /// As it was given.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The axes' lengths.
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// The number of elements, or `usize::MAX` if they are more.
    pub fn len(&self) -> usize {
        self.axes.iter().fold(1, |len, axis| len.saturating_mul(axis.0))
    }

    /// Whether an axis has the length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is all of a buffer of `len` values, in their order.
    pub fn is_whole(&self, len: usize) -> bool {
        self.len() == len && self.offset == 0 && matches!(self.merged().axes[..], [] | [(_, 1)])
    }

    /// Whether every element lies in a buffer of `len` values.
    pub fn fits(&self, len: usize) -> bool {
        let reach = |forwards: bool| {
            let own = self.axes.iter().filter(|axis| (axis.1 > 0) == forwards);
            own.fold(0_usize, |sum, &(len, stride)| {
                sum.saturating_add((len - 1).saturating_mul(stride.unsigned_abs()))
            })
        };
        self.is_empty()
            || reach(false) <= self.offset && self.offset.saturating_add(reach(true)) < len
    }

    /// The same elements, on as few axes as they need.
    pub fn merged(&self) -> Self {
        let mut axes = Vec::<(usize, isize)>::new();
        for &(len, stride) in self.axes.iter().filter(|axis| axis.0 != 1) {
            match axes.last_mut() {
                Some(outer) if stride.checked_mul(len.cast_signed()) == Some(outer.1) => {
                    *outer = (outer.0.saturating_mul(len), stride);
                }
                _ => axes.push((len, stride)),
            }
        }
        Self { axes, offset: self.offset }
    }

    /// The same elements in a `shape` that has as many, unless they would have to be copied for that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.is_empty() {
            return Some(Self::whole(shape));
        }
        let (mut runs, mut axes) = (self.merged().axes, Vec::new());
        for &len in shape.iter().rev() {
            if len == 1 {
                axes.push((1, 0));
                continue;
            }
            let (left, stride) = runs.pop().filter(|run| run.0.is_multiple_of(len))?;
            axes.push((len, stride));
            runs.extend((left > len).then(|| (left / len, stride * len.cast_signed())));
        }
        Some(Self::new(axes.into_iter().rev(), self.offset))
    }

    /// The same elements once the buffer, which holds images of so many `channels` and `pixels`, has its
    /// channels last. `None` if an axis would have to be cut in two.
    pub(crate) fn with_channels_last(&self, channels: usize, pixels: usize) -> Option<Self> {
        let image_len = channels * pixels;
        let (channel, pixel) = (self.offset % image_len / pixels, self.offset % pixels);
        // What the view takes of an image's channels, and of its pixels.
        let mut parts = [channel, pixel].map(|offset| Self { axes: Vec::new(), offset });
        let axes = self.axes.iter().map(|&(len, stride)| {
            let (part, step, pitch) = match stride.unsigned_abs() {
                size if size.is_multiple_of(image_len) => return (len, stride),
                size if size.is_multiple_of(pixels) => (0, stride / pixels.cast_signed(), 1),
                _ => (1, stride, channels.cast_signed()),
            };
            parts[part].axes.push((len, step));
            (len, step.saturating_mul(pitch))
        });
        let offset = self.offset / image_len * image_len + pixel * channels + channel;
        let moved = Self::new(axes, offset);
        (parts[0].fits(channels) && parts[1].fits(pixels)).then_some(moved)
    }

    /// With some `axes` moved to the end.
    pub(crate) fn with_last(&self, axes: Range<usize>) -> Self {
        let mut moved = self.clone();
        moved.axes[axes.start..].rotate_left(axes.len());
        moved
    }

    /// How many elements are best read at once, if it is transposed.
    pub(super) fn band_len(&self) -> Option<usize> {
        let [.., (BAND.., 1), (len, 2..)] = self.axes[..] else { return None };
        Some(BAND * len)
    }

    /// Of the element with this `number`.
    pub(crate) fn place(&self, mut number: usize) -> usize {
        let Some((&(_, outermost), inner)) = self.axes.split_first() else { return self.offset };
        let mut place = self.offset.cast_signed();
        for &(len, stride) in inner.iter().rev() {
            place += (number % len).cast_signed() * stride;
            number /= len;
        }
        (place + number.cast_signed() * outermost).cast_unsigned()
    }

    /// Fills `values` with the elements from number `first` on. It is fastest once [merged](Self::merged).
    pub fn read(&self, buffer: &[f32], mut first: usize, mut values: &mut [f32]) {
        let (len, stride) = self.axes.last().copied().unwrap_or((1, 0));
        while !values.is_empty() {
            if first.is_multiple_of(len)
                && let [.., (runs, 1), (_, 2..)] = self.axes[..]
                && let bands @ 1.. = (runs - first / len % runs).min(values.len() / len) / BAND
            {
                let start = self.place(first);
                for start in (start..).step_by(BAND).take(bands) {
                    let band = values.split_off_mut(..BAND * len).expect("they have been counted");
                    transpose(&buffer[start..], stride.cast_unsigned(), band);
                }
                first += bands * BAND * len;
                continue;
            }
            // A place takes divisions, so it is only worked out once for the runs along one axis.
            let (mut start, mut skipped) = (self.place(first), first % len);
            let (runs, pitch) = match self.axes[..] {
                [.., (runs, pitch), _] if self.band_len().is_none() => {
                    (runs - first / len % runs, pitch)
                }
                _ => (1, 0),
            };
            for _ in 0..runs {
                let (run, rest) = values.split_at_mut(values.len().min(len - skipped));
                match stride {
                    0 => run.fill(buffer[start]),
                    1 => run.copy_from_slice(&buffer[start..][..run.len()]),
                    _ => {
                        for (at, value) in run.iter_mut().enumerate() {
                            *value = buffer[start.wrapping_add_signed(at.cast_signed() * stride)];
                        }
                    }
                }
                start = start.wrapping_add_signed(pitch - skipped.cast_signed() * stride);
                (first, skipped, values) = (first + run.len(), 0, rest);
                if values.is_empty() {
                    return;
                }
            }
        }
    }

    /// Like [`ArrayView::read`], but it fills `room` only if the elements do not lie side by side.
    pub(crate) fn borrow<'a>(
        &self,
        buffer: &'a [f32],
        first: usize,
        room: &'a mut [f32],
    ) -> &'a [f32] {
        match self.axes.last() {
            Some(&(len, 1)) if !room.is_empty() && first % len + room.len() <= len => {
                &buffer[self.place(first)..][..room.len()]
            }
            _ => {
                self.read(buffer, first, room);
                room
            }
        }
    }
}

/// Fills the [`BAND`] runs of `band`. Their first values lie side by side, and the next a `stride` on.
fn transpose(buffer: &[f32], stride: usize, band: &mut [f32]) {
    let len = band.len() / BAND;
    let column = |at: usize| buffer[at * stride..].first_chunk::<BAND>().expect("the view fits");
    // Four by four, which compiles to shuffles.
    for at in (0..len - len % 4).step_by(4) {
        let columns = [column(at), column(at + 1), column(at + 2), column(at + 3)];
        for row in 0..BAND {
            band[row * len + at..][..4].copy_from_slice(&columns.map(|column| column[row]));
        }
    }
    for at in len - len % 4..len {
        for (row, &value) in column(at).iter().enumerate() {
            band[row * len + at] = value;
        }
    }
}
