//! The last step of a convolution whose output has its channels last.
#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::tile::Tile;
use super::{LANES, Lanes};
use crate::simd::{Kernel, Simd};
use crate::{Curve, Isa};

/// Some channels of consecutive pixels. Each output becomes `sum + bias + residual`, is raised to the
/// floor if it is less, and then takes the curve. A NaN stays.
#[derive(Debug)]
pub struct PixelRun<'a> {
    output: *mut f32,
    pub(super) pixels: usize,
    pub(super) pitch: usize,
    bias: &'a [f32],
    residual: Option<&'a [f32]>,
    floor: f32,
    curve: Option<Curve>,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> PixelRun<'a> {
    /// Its `pixels` lie `pitch` floats apart, in the `residual` too. Each has a channel for each `bias`.
    ///
    /// # Safety
    ///
    /// Those floats from `output` on can be written, and nothing else uses them meanwhile.
    pub unsafe fn new(
        output: *mut f32,
        [pixels, pitch]: [usize; 2],
        (bias, residual): (&'a [f32], Option<&'a [f32]>),
        (floor, curve): (f32, Option<Curve>),
    ) -> Self {
        let reach = pixels.checked_sub(1).map_or(0, |last| last * pitch + bias.len());
        assert!(bias.len() <= pitch && residual.is_none_or(|values| values.len() >= reach));
        Self { output, pixels, pitch, bias, residual, floor, curve, borrow: PhantomData }
    }

    pub(super) fn channels(&self) -> usize {
        self.bias.len()
    }

    /// Does all but the curve, for a tile whose first output is this `pixel`'s `channel`.
    ///
    /// # Safety
    ///
    /// The run has the tile's rows, and at least one lane of its last vector.
    #[inline(always)]
    pub(super) unsafe fn write<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        [pixel, channel]: [usize; 2],
        mut tile: Tile<S, ROWS, VECTORS>,
    ) {
        let mut lens = [LANES; VECTORS];
        lens[VECTORS - 1] = LANES.min(self.channels() - channel - (VECTORS - 1) * LANES);
        let (first, pitch, output) = (pixel * self.pitch + channel, self.pitch, self.output);
        // SAFETY: the caller vouches for the tile, and `new` for the run.
        unsafe {
            for (at, &len) in lens.iter().enumerate() {
                let bias = self.bias.as_ptr().add(channel + at * LANES);
                let bias = simd.load_first(slice::from_raw_parts(bias, len));
                for sums in &mut tile {
                    sums[at] = simd.add(sums[at], bias);
                }
            }
            if let Some(residual) = self.residual {
                for (row, sums) in tile.iter_mut().enumerate() {
                    for at in 0..VECTORS {
                        let own = residual.as_ptr().add(first + row * pitch + at * LANES);
                        let own = simd.load_first(slice::from_raw_parts(own, lens[at]));
                        sums[at] = simd.add(sums[at], own);
                    }
                }
            }
            let floor = simd.splat(self.floor);
            for (row, sums) in tile.iter().enumerate() {
                for at in 0..VECTORS {
                    let own = output.add(first + row * pitch + at * LANES);
                    let own = slice::from_raw_parts_mut(own, lens[at]);
                    simd.store_first(simd.max(floor, sums[at]), own);
                }
            }
        }
    }

    /// Fetches what [`PixelRun::write`] will touch of one pixel.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd, const VECTORS: usize>(&self, simd: S, at: [usize; 2]) {
        for vector in 0..VECTORS {
            let place = at[0] * self.pitch + at[1] + vector * LANES;
            simd.prefetch_to_l1(self.output.wrapping_add(place).cast());
            if let Some(residual) = self.residual {
                simd.prefetch_to_l1(residual.as_ptr().wrapping_add(place).cast());
            }
        }
    }

    /// Does all for up to 16 channels of so many `pixels`, from their `sums`. They begin at this `pixel`'s `channel`.
    #[inline(always)]
    pub(super) fn finish<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        [pixel, channel]: [usize; 2],
        (mut sums, pixels): ([S::F32; N], usize),
    ) {
        assert!(pixel + pixels <= self.pixels);
        let Self { output, pitch, residual, floor, curve, .. } = *self;
        let bias = &self.bias[channel..self.channels().min(channel + LANES)];
        let (first, len) = (pixel * pitch + channel, bias.len());
        sums = simd.add(sums, [simd.load_first(bias); N]);
        if let Some(residual) = residual {
            for (at, sums) in sums.iter_mut().enumerate() {
                if at < pixels {
                    *sums =
                        simd.add(*sums, simd.load_first(&residual[first + at * pitch..][..len]));
                }
            }
        }
        sums = simd.max(simd.splat(floor), sums);
        if let Some(curve) = curve {
            sums = curve.of(simd, sums);
        }
        for (at, &values) in sums.iter().enumerate() {
            if at < pixels {
                // SAFETY: these are channels of one of the run's pixels.
                let own = unsafe { slice::from_raw_parts_mut(output.add(first + at * pitch), len) };
                simd.store_first(values, own);
            }
        }
    }

    /// Gives the curve to some `pixels` that have been [written](PixelRun::write).
    #[inline(always)]
    pub(super) fn bend<S: Simd>(&mut self, simd: S, pixels: Range<usize>) {
        let Some(curve) = self.curve else { return };
        assert!(pixels.end <= self.pixels);
        let (runs, len) = match self.channels() == self.pitch {
            true => (1, pixels.len() * self.pitch),
            false => (pixels.len(), self.channels()),
        };
        for pixel in pixels.start..pixels.start + runs {
            // SAFETY: a run takes in further pixels only if all their channels are its own.
            let run =
                unsafe { slice::from_raw_parts_mut(self.output.add(pixel * self.pitch), len) };
            curve.apply_on(simd, run);
        }
    }
}

/// Writes each run, of at most 16 channels, from its sums. Returns whether all of those were finite.
pub fn finish_pixels<'a>(
    isa: Isa,
    runs: impl Iterator<Item = (&'a [Lanes], PixelRun<'a>)>,
) -> bool {
    let mut all_finite = false;
    isa.run(FinishPixels { runs, all_finite: &mut all_finite });
    all_finite
}

struct FinishPixels<'a, I> {
    runs: I,
    all_finite: &'a mut bool,
}

impl<'a, I: Iterator<Item = (&'a [Lanes], PixelRun<'a>)>> Kernel for FinishPixels<'_, I> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // Zero times anything finite is zero, and times anything else NaN.
        let (zero, mut probe) = (simd.splat(0.0), simd.splat(0.0));
        for (sums, mut run) in self.runs {
            for (pixel, sums) in (0..).step_by(4).zip(sums.chunks(4)) {
                let mut four = [zero; 4];
                for (at, vector) in four.iter_mut().enumerate() {
                    *vector = simd.load(&sums[at.min(sums.len() - 1)]);
                    probe = simd.add(probe, simd.mul(*vector, zero));
                }
                run.finish(simd, [pixel, 0], (four, sums.len()));
            }
        }
        *self.all_finite = simd.sum_lanes(probe) == 0.0;
    }
}
