//! Copies windows of planes into the layouts that the products read, and back.
//!
//! Rows are often shorter than a vector, so copies go by whole vectors and overshoot. They run
//! front to back, and each overwrites what the one before spilt.

use std::ops::Range;

use super::{LANES, Lanes};
use crate::Isa;
use crate::simd::{Kernel, SIDE, Simd};

/// Consecutive planes of one image.
#[derive(Clone, Copy, Debug)]
pub struct Planes<'a> {
    /// From the first plane on. Whatever follows the last may be read, and has no effect.
    pub values: &'a [f32],
    /// How many planes there are.
    pub count: usize,
    /// Their height and width.
    pub extent: [usize; 2],
}

/// Up to 16 neighbouring channels of one image that has its channels last.
#[derive(Clone, Copy, Debug)]
pub struct Pixels<'a> {
    /// From the first of them on.
    pub values: &'a [f32],
    /// How many there are.
    pub channels: usize,
    /// The floats from one pixel to the next.
    pub pitch: usize,
    /// The image's height and width.
    pub extent: [usize; 2],
}

/// Evenly spaced positions along one axis of a plane. Those outside it read as zero.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first position.
    pub first: isize,
    /// The distance between two, from 1 up.
    pub step: usize,
    /// How many there are.
    pub len: usize,
}

impl Span {
    /// Which of the positions lie within `0..extent`.
    fn inside(self, extent: usize) -> Range<usize> {
        let before = |position: isize| {
            let distance = usize::try_from(position - self.first).unwrap_or(0);
            (if self.step == 1 { distance } else { distance.div_ceil(self.step) }).min(self.len)
        };
        before(0)..before(extent as isize)
    }

    fn position(self, index: usize) -> usize {
        self.first.wrapping_add_unsigned(index * self.step) as usize
    }
}

/// A window as equal runs of values, with zeros before, between and after them.
#[derive(Clone, Copy, Default)]
struct Runs {
    count: usize,
    len: usize,
    step: usize,
    source_start: usize,
    source_pitch: usize,
    target_start: usize,
    target_pitch: usize,
    target_end: usize,
}

impl Runs {
    fn new([height, width]: [usize; 2], [rows, columns]: [Span; 2]) -> Self {
        let (inside_rows, inside_columns) = (rows.inside(height), columns.inside(width));
        let target_end = rows.len * columns.len;
        if inside_rows.is_empty() || inside_columns.is_empty() {
            return Self { target_start: target_end, target_end, ..Self::default() };
        }
        let runs = Self {
            count: inside_rows.len(),
            len: inside_columns.len(),
            step: columns.step,
            source_start: rows.position(inside_rows.start) * width
                + columns.position(inside_columns.start),
            source_pitch: rows.step * width,
            target_start: inside_rows.start * columns.len + inside_columns.start,
            target_pitch: columns.len,
            target_end,
        };
        let is_seamless =
            runs.len == runs.target_pitch && runs.len * runs.step == runs.source_pitch;
        if is_seamless { Self { count: 1, len: runs.count * runs.len, ..runs } } else { runs }
    }

    /// Where run `index` starts in the source and in the target, and the zeros after it.
    #[inline(always)]
    fn locate(&self, index: usize) -> (usize, usize, Range<usize>) {
        let to = self.target_start + index * self.target_pitch;
        let next = if index + 1 == self.count { self.target_end } else { to + self.target_pitch };
        (self.source_start + index * self.source_pitch, to, to + self.len..next)
    }
}

/// Copies a `window` of each plane, row after row, to a place of its own in `target`. The places
/// are `pitch` apart, and the [`LANES`] floats after each copy are overwritten too.
pub fn gather_planes(
    isa: Isa,
    planes: Planes,
    window: [Span; 2],
    target: &mut [f32],
    pitch: usize,
) {
    isa.run(GatherPlanes { planes, runs: Runs::new(planes.extent, window), target, pitch });
}

struct GatherPlanes<'a> {
    planes: Planes<'a>,
    runs: Runs,
    target: &'a mut [f32],
    pitch: usize,
}

impl Kernel for GatherPlanes<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { planes, runs, target, pitch } = self;
        for plane in 0..planes.count {
            let source = &planes.values[plane * planes.extent[0] * planes.extent[1]..];
            let target = &mut target[plane * pitch..];
            clear(target, 0..runs.target_start);
            for index in 0..runs.count {
                let (from, to, zeros) = runs.locate(index);
                let (from, to) = (&source[from..], &mut target[to..]);
                let vectors = runs.len.div_ceil(LANES);
                match runs.step {
                    1 if from.len() >= vectors * LANES => {
                        subsample::<S, 1>(simd, from, to, vectors);
                    }
                    2 if from.len() >= vectors * 2 * LANES => {
                        subsample::<S, 2>(simd, from, to, vectors);
                    }
                    step => {
                        for (at, value) in to[..runs.len].iter_mut().enumerate() {
                            *value = from[at * step];
                        }
                    }
                }
                clear(target, zeros);
            }
        }
    }
}

/// Takes every `STEP`th value.
#[inline(always)]
fn subsample<S: Simd, const STEP: usize>(_: S, source: &[f32], target: &mut [f32], vectors: usize) {
    let target = &mut target.as_chunks_mut::<LANES>().0[..vectors];
    for (to, from) in target.iter_mut().zip(source.chunks_exact(STEP * LANES)) {
        let mut kept = [0.0; LANES];
        for lane in 0..LANES {
            kept[lane] = from[lane * STEP];
        }
        *to = kept;
        keep_as_loop();
    }
}

#[inline(always)]
fn clear(target: &mut [f32], range: Range<usize>) {
    let mut at = range.start;
    while at < range.end {
        target[at..at + LANES].fill(0.0);
        at += LANES;
        keep_as_loop();
    }
}

/// Stops the compiler from turning a loop of a few rounds into a library call.
#[inline(always)]
fn keep_as_loop() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// Copies a `window` of 1 to 16 planes to `target`, with each plane in a lane. The lanes left over
/// repeat the last plane. The [`LANES`] pixels after the copy are overwritten too.
///
/// # Panics
///
/// Unless the window's columns are neighbours.
pub fn gather_pixels(isa: Isa, planes: Planes, window: [Span; 2], target: &mut [Lanes]) {
    assert!((1..=LANES).contains(&planes.count) && window[1].step == 1);
    isa.run(GatherPixels { planes, runs: Runs::new(planes.extent, window), target });
}

struct GatherPixels<'a> {
    planes: Planes<'a>,
    runs: Runs,
    target: &'a mut [Lanes],
}

impl Kernel for GatherPixels<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { planes: Planes { values, count, extent }, runs, target } = self;
        let plane_len = extent[0] * extent[1];
        // How far every plane can be read. Only at a tensor's end is there no room to overshoot.
        let room = values.len() - (count - 1) * plane_len;
        for half in 0..LANES / SIDE {
            let mut planes: [&[f32]; SIDE] = [&[]; SIDE];
            for (at, plane) in planes.iter_mut().enumerate() {
                *plane = &values[(half * SIDE + at).min(count - 1) * plane_len..][..room];
            }
            for index in 0..runs.count {
                let (from, to, _) = runs.locate(index);
                for at in (0..runs.len).step_by(SIDE) {
                    let (from, pixels) = (from + at, &mut target[to + at..][..SIDE]);
                    let columns = if from < room && SIDE <= room - from {
                        let mut square = [&[0.0; SIDE]; SIDE];
                        for (row, plane) in square.iter_mut().zip(planes) {
                            *row =
                                plane[from..from + SIDE].try_into().expect("the length is right");
                        }
                        simd.transpose(square)
                    } else {
                        last_columns(&planes, from)
                    };
                    for (pixel, column) in pixels.iter_mut().zip(columns) {
                        pixel.as_chunks_mut().0[half] = column;
                    }
                }
            }
        }
        let target = target.as_flattened_mut();
        clear(target, 0..runs.target_start * LANES);
        for index in 0..runs.count {
            let zeros = runs.locate(index).2;
            clear(target, zeros.start * LANES..zeros.end * LANES);
        }
    }
}

/// Like [`gather_pixels`]. The lanes left over are zero.
pub fn copy_pixels(isa: Isa, pixels: Pixels, window: [Span; 2], target: &mut [Lanes]) {
    assert!((1..=LANES).contains(&pixels.channels) && window[1].step == 1);
    isa.run(CopyPixels { pixels, runs: Runs::new(pixels.extent, window), target });
}

struct CopyPixels<'a> {
    pixels: Pixels<'a>,
    runs: Runs,
    target: &'a mut [Lanes],
}

impl Kernel for CopyPixels<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { pixels: Pixels { values, channels, pitch, .. }, runs, target } = self;
        clear(target.as_flattened_mut(), 0..runs.target_start * LANES);
        for index in 0..runs.count {
            let (from, to, zeros) = runs.locate(index);
            for (at, pixel) in (from..).zip(&mut target[to..][..runs.len]) {
                *pixel = simd.to_array(simd.load_first(&values[at * pitch..][..channels]));
            }
            clear(target.as_flattened_mut(), zeros.start * LANES..zeros.end * LANES);
        }
    }
}

/// The values from `from` on, of planes that have less than a square left.
#[cold]
fn last_columns(planes: &[&[f32]; SIDE], from: usize) -> [[f32; SIDE]; SIDE] {
    std::array::from_fn(|at| planes.map(|plane| plane.get(from + at).copied().unwrap_or(0.0)))
}

/// Turns `pixels` into 16 planes of `pixels.len()` floats each.
///
/// # Panics
///
/// Unless the number of pixels is a multiple of [`LANES`].
pub fn scatter_pixels(isa: Isa, pixels: &[Lanes], planes: &mut [f32]) {
    assert!(pixels.len().is_multiple_of(LANES));
    isa.run(ScatterPixels { pixels: pixels.as_chunks().0, planes: planes.as_chunks_mut().0 });
}

struct ScatterPixels<'a> {
    pixels: &'a [[Lanes; SIDE]],
    planes: &'a mut [[f32; SIDE]],
}

impl Kernel for ScatterPixels<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let squares = self.pixels.len();
        for (i, pixels) in self.pixels.iter().enumerate() {
            for half in 0..LANES / SIDE {
                let mut square = [&[0.0; SIDE]; SIDE];
                for at in 0..SIDE {
                    square[at] = &pixels[at].as_chunks().0[half];
                }
                for (at, row) in simd.transpose(square).iter().enumerate() {
                    self.planes[(half * SIDE + at) * squares + i] = *row;
                }
            }
        }
    }
}
