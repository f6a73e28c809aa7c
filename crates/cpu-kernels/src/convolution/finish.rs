//! The last step of a convolution, on the way from the cache to the output.

use super::LANES;
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// Outputs that lie in a row.
#[derive(Debug)]
pub struct Run<'a> {
    /// At least as many as `output`.
    pub sums: &'a [f32],
    /// Added to each sum.
    pub bias: f32,
    /// Added too, one to each sum.
    pub residual: Option<&'a [f32]>,
    /// Where the results go.
    pub output: &'a mut [f32],
}

/// Writes each run's outputs, raised to `floor` where they are less. A NaN stays.
///
/// Returns whether all the sums were finite.
pub fn finish<'a>(isa: Isa, runs: impl Iterator<Item = Run<'a>>, floor: f32) -> bool {
    let mut all_finite = false;
    isa.run(Finish { runs, floor, all_finite: &mut all_finite });
    all_finite
}

struct Finish<'a, I> {
    runs: I,
    floor: f32,
    all_finite: &'a mut bool,
}

impl<'a, I: Iterator<Item = Run<'a>>> Kernel for Finish<'_, I> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let floor = simd.splat(self.floor);
        // Zero times anything finite is zero, and times anything else NaN.
        let (zero, mut probe) = (simd.splat(0.0), simd.splat(0.0));
        let mut short_runs_finite = true;
        for Run { sums, bias, residual, output } in self.runs {
            let len = output.len();
            let sums = &sums[..len];
            if len < LANES {
                for at in 0..len {
                    short_runs_finite &= sums[at].is_finite();
                    let value = sums[at] + bias + residual.map_or(0.0, |values| values[at]);
                    output[at] = if value < self.floor { self.floor } else { value };
                }
                continue;
            }
            let bias = simd.splat(bias);
            for vector in 0..len.div_ceil(LANES) {
                // The last vector overlaps the one before.
                let at = (vector * LANES).min(len - LANES);
                let sums = simd.load(vector_at(sums, at));
                probe = simd.add(probe, simd.mul(sums, zero));
                let mut values = simd.add(sums, bias);
                if let Some(residual) = residual {
                    values = simd.add(values, simd.load(vector_at(residual, at)));
                }
                output[at..at + LANES].copy_from_slice(&simd.to_array(simd.max(floor, values)));
            }
        }
        *self.all_finite = short_runs_finite && simd.sum_lanes(probe) == 0.0;
    }
}

#[inline(always)]
fn vector_at(values: &[f32], at: usize) -> &[f32; LANES] {
    values[at..at + LANES].try_into().expect("the length is right")
}
