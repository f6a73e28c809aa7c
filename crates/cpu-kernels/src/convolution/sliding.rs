//! Depthwise convolution of images with their channels last. A strip of outputs stays in registers while
//! the filter slides along each input row, so a pixel is loaded once for all the taps of a row.
#![expect(unsafe_code)]

use std::hint::black_box;
use std::ops::Range;
use std::slice;

use super::{LANES, Lanes, PixelRun};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// The most outputs of a strip, with AVX-512 and without.
const STRIPS: [usize; 2] = [7, 4];

/// How a filter moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    /// The input's pixels.
    pub len: usize,
    /// They are neighbours.
    pub taps: usize,
    /// The pixels from one window to the next.
    pub stride: usize,
    /// The zeros before the first pixel.
    pub padding: usize,
}

impl Slide {
    /// Whether [`slide_filters`] can go across an image so.
    pub fn is_compiled(self) -> bool {
        matches!([self.taps, self.stride], [2, 2] | [3 | 5, 1 | 2] | [7, 1])
    }
}

/// Makes some whole `rows` of one `image`'s `output`, for all its channels or a part of them. The image
/// begins at the first of those, and has the output's pitch. For each 16 channels, `weights` has a vector for each tap.
pub fn slide_filters(
    isa: Isa,
    (image, slides): (&[f32], [Slide; 2]),
    weights: &[Lanes],
    rows: Range<usize>,
    output: PixelRun,
) {
    let [down, across] = slides;
    let (pixels, channels) = (down.len.saturating_mul(across.len), output.channels());
    assert!(pixels > 0 && output.pixels.is_multiple_of(rows.len()) && across.is_compiled());
    assert!((pixels - 1).saturating_mul(output.pitch).saturating_add(channels) <= image.len());
    assert!(channels.div_ceil(LANES) * down.taps * across.taps <= weights.len());
    isa.run(SlideFilters { image, slides, weights, rows, output });
}

struct SlideFilters<'a> {
    image: &'a [f32],
    slides: [Slide; 2],
    weights: &'a [Lanes],
    rows: Range<usize>,
    output: PixelRun<'a>,
}

impl Kernel for SlideFilters<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match [self.slides[1].taps, self.slides[1].stride] {
            [2, 2] => simd.enter(Across::<2, 2>(self)),
            [3, 1] => simd.enter(Across::<3, 1>(self)),
            [3, 2] => simd.enter(Across::<3, 2>(self)),
            [5, 1] => simd.enter(Across::<5, 1>(self)),
            [5, 2] => simd.enter(Across::<5, 2>(self)),
            _ => simd.enter(Across::<7, 1>(self)),
        }
    }
}

struct Across<'a, const TAPS: usize, const STRIDE: usize>(SlideFilters<'a>);

impl<const TAPS: usize, const STRIDE: usize> Kernel for Across<'_, TAPS, STRIDE> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match S::PARTS {
            1 => self.in_strips::<S, { STRIPS[0] }>(simd),
            _ => self.in_strips::<S, { STRIPS[1] }>(simd),
        }
    }
}

/// Repeats the `body` for each column that a strip can read. The compiler would not unroll so long a loop.
macro_rules! for_each_column {
    ($column:ident, $body:block) => {
        for_each_column!($column in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16], $body)
    };
    ($column:ident in [$($number:literal)*], $body:block) => {
        $(let $column: usize = $number; $body)*
    };
}

impl<const TAPS: usize, const STRIDE: usize> Across<'_, TAPS, STRIDE> {
    /// Going down before going on to other channels keeps the weights and the shared rows in the first cache.
    #[inline(always)]
    fn in_strips<S: Simd, const STRIP: usize>(self, simd: S) {
        let SlideFilters { image, slides: [down, across], weights, rows, mut output } = self.0;
        let (width, pitch) = (output.pixels / rows.len(), output.pitch);
        let reach = (STRIP - 1) * STRIDE + TAPS;
        for x in (0..width).step_by(STRIP) {
            let (left, count) = ((x * STRIDE).wrapping_sub(across.padding), STRIP.min(width - x));
            let mut inside = 0_u32;
            for column in 0..reach {
                inside |= u32::from(left.wrapping_add(column) < across.len) << column;
            }
            // The next strip, or the first of the rows below.
            let next = match x + STRIP < width {
                true => (x + STRIP) * STRIDE,
                false => rows.len() * down.stride * across.len,
            };
            let channels = (0..output.channels()).step_by(LANES);
            for (channel, weights) in channels.zip(weights.chunks(down.taps * TAPS)) {
                let lanes = LANES.min(output.channels() - channel);
                for y in rows.clone() {
                    let (mut sums, first) =
                        ([simd.splat(0.0); STRIP], (y - rows.start) * width + x);
                    // The hardware does not foresee a walk down columns.
                    for row in y * down.stride..(y + 1) * down.stride {
                        let ahead = (row * across.len + next) * pitch + channel;
                        for column in 0..STRIP * STRIDE {
                            let pixel = image.as_ptr().wrapping_add(ahead + column * pitch);
                            simd.prefetch_to_l2(pixel.cast());
                        }
                    }
                    for (tap, weights) in weights.as_chunks::<TAPS>().0.iter().enumerate() {
                        let row = (y * down.stride + tap).wrapping_sub(down.padding);
                        if row >= down.len {
                            continue;
                        }
                        let corner = (row * across.len).wrapping_add(left).wrapping_mul(pitch);
                        // Hidden, or the compiler keeps a counter for each column, on the stack.
                        let corner =
                            black_box(image.as_ptr().wrapping_add(corner).wrapping_add(channel));
                        let mut loaded = [simd.splat(0.0); TAPS];
                        for tap in 0..TAPS {
                            loaded[tap] = simd.load(&weights[tap]);
                        }
                        for_each_column!(column, {
                            if column < reach && inside >> column & 1 == 1 {
                                let pixel = corner.wrapping_add(column * pitch);
                                // SAFETY: the pixel is the image's, and `slide_filters` has checked that.
                                let values =
                                    simd.load_first(unsafe { slice::from_raw_parts(pixel, lanes) });
                                for (tap, &weight) in loaded.iter().enumerate() {
                                    let at = column.wrapping_sub(tap);
                                    if at.is_multiple_of(STRIDE) && at / STRIDE < STRIP {
                                        let sum = &mut sums[at / STRIDE];
                                        *sum = simd.mul_add(weight, values, *sum);
                                    }
                                }
                            }
                        });
                    }
                    for below in first + width..first + width + STRIP {
                        output.prefetch::<S, 1>(simd, [below, channel]);
                    }
                    output.finish(simd, [first, channel], (sums, count));
                }
            }
        }
    }
}
