//! The last step of a convolution, on the way to the output.
#![expect(unsafe_code)]

use super::{LANES, Lanes};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// Outputs of one filter that lie in a row. Each becomes `sum + bias + residual`, and is then
/// raised to a floor if it is less. A NaN stays.
#[derive(Debug, Default)]
pub struct Run<'a> {
    /// Added to each sum.
    pub bias: f32,
    /// At least as many as `output`.
    pub residual: Option<&'a [f32]>,
    /// Where the results go.
    pub output: &'a mut [f32],
}

impl Run<'_> {
    pub(super) fn has_len(&self, len: usize) -> bool {
        self.output.len() == len && self.residual.is_none_or(|residual| residual.len() >= len)
    }

    /// Writes the outputs from `at` on.
    ///
    /// # Safety
    ///
    /// The output and the residual reach that far.
    #[inline(always)]
    pub(super) unsafe fn write<S: Simd, const VECTORS: usize>(
        &mut self,
        simd: S,
        at: usize,
        mut sums: [S::F32; VECTORS],
        floor: f32,
    ) {
        for sums in &mut sums {
            *sums = simd.add(*sums, simd.splat(self.bias));
        }
        // SAFETY: the caller vouches for both.
        unsafe {
            if let Some(residual) = self.residual {
                let residual = residual.as_ptr().add(at).cast::<Lanes>();
                for (vector, sums) in sums.iter_mut().enumerate() {
                    *sums = simd.add(*sums, simd.load(&*residual.add(vector)));
                }
            }
            let output = self.output.as_mut_ptr().add(at).cast::<Lanes>();
            for (vector, &sums) in sums.iter().enumerate() {
                *output.add(vector) = simd.to_array(simd.max(simd.splat(floor), sums));
            }
        }
    }

    /// Fetches the line that has output number `at`, and its residual's.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(&self, simd: S, at: usize) {
        simd.prefetch_to_l1(self.output.as_ptr().wrapping_add(at).cast());
        if let Some(residual) = self.residual {
            simd.prefetch_to_l1(residual.as_ptr().wrapping_add(at).cast());
        }
    }
}

/// Writes each run from its sums. Returns whether all of those were finite.
pub fn finish<'a>(isa: Isa, runs: impl Iterator<Item = (&'a [f32], Run<'a>)>, floor: f32) -> bool {
    let mut all_finite = false;
    isa.run(Finish { runs, floor, all_finite: &mut all_finite });
    all_finite
}

struct Finish<'a, I> {
    runs: I,
    floor: f32,
    all_finite: &'a mut bool,
}

impl<'a, I: Iterator<Item = (&'a [f32], Run<'a>)>> Kernel for Finish<'_, I> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // Zero times anything finite is zero, and times anything else NaN.
        let (zero, mut probe) = (simd.splat(0.0), simd.splat(0.0));
        let mut short_runs_finite = true;
        for (sums, mut run) in self.runs {
            let len = run.output.len();
            assert!(run.has_len(len));
            let sums = &sums[..len];
            if len < LANES {
                for (at, output) in run.output.iter_mut().enumerate() {
                    short_runs_finite &= sums[at].is_finite();
                    let value = sums[at] + run.bias + run.residual.map_or(0.0, |values| values[at]);
                    *output = if value < self.floor { self.floor } else { value };
                }
                continue;
            }
            for vector in 0..len.div_ceil(LANES) {
                // The last vector overlaps the one before.
                let at = (vector * LANES).min(len - LANES);
                let sums = simd.load(sums[at..at + LANES].try_into().expect("the length is right"));
                probe = simd.add(probe, simd.mul(sums, zero));
                // SAFETY: the vector ends within `len`, which the run has.
                unsafe { run.write(simd, at, [sums], self.floor) };
            }
        }
        *self.all_finite = short_runs_finite && simd.sum_lanes(probe) == 0.0;
    }
}
