//! The cheap functions between the products.

use crate::blocks::{PANEL_ROWS, for_each_block};
use crate::isa::Isa;
use crate::simd::{Kernel, LANES, Simd};

/// Divides `input` by its root mean square, and multiplies it by `gains`.
///
/// # Panics
///
/// If the three slices differ in length.
pub fn rms_norm(isa: Isa, input: &[f32], gains: &[f32], epsilon: f32, output: &mut [f32]) {
    assert!(input.len() == gains.len() && input.len() == output.len());
    isa.run(RmsNorm { input, gains, epsilon, output });
}

struct RmsNorm<'a> {
    input: &'a [f32],
    gains: &'a [f32],
    epsilon: f32,
    output: &'a mut [f32],
}

impl Kernel for RmsNorm<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut squares = [simd.splat(0.0); 2];
        for_each_block(
            self.input,
            #[inline(always)]
            |_, block| {
                for (sum, values) in squares.iter_mut().zip(block.as_chunks().0) {
                    *sum = simd.mul_add(simd.load(values), simd.load(values), *sum);
                }
            },
        );
        let mean = simd.sum_lanes(simd.add(squares[0], squares[1])) / self.input.len() as f32;
        let scale = 1.0 / (mean + self.epsilon).sqrt();
        for ((output, input), gain) in self.output.iter_mut().zip(self.input).zip(self.gains) {
            *output = input * scale * gain;
        }
    }
}

/// In each row, replaces the first half (the gates) with `silu(gate) * value`, where the values are
/// the second half. A panel whose rows are arranged so gives a gated layer in one product.
pub fn swiglu(isa: Isa, rows: &mut [[f32; PANEL_ROWS]]) {
    isa.run(SwiGlu(rows));
}

struct SwiGlu<'a>(&'a mut [[f32; PANEL_ROWS]]);

impl Kernel for SwiGlu<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for row in self.0 {
            let halves = row.as_chunks_mut::<LANES>().0;
            let (gates, values) = (simd.load(&halves[0]), simd.load(&halves[1]));
            let decay = simd.exp(simd.mul(gates, simd.splat(-1.0)));
            let silu = simd.div(gates, simd.add(simd.splat(1.0), decay));
            halves[0] = simd.to_array(simd.mul(silu, values));
        }
    }
}

/// The rotary position embedding (RoPE): rotates each pair `(head[i], head[i + half])` by the angle whose
/// cosine and sine are `angles[i]` and `angles[i + half]`.
///
/// # Panics
///
/// If the two slices differ in length, or the length is odd.
pub fn rotate_halves(head: &mut [f32], angles: &[f32]) {
    assert!(head.len() == angles.len() && head.len().is_multiple_of(2));
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let (xs, ys) = head.split_at_mut(cosines.len());
    for ((x, y), (cos, sin)) in xs.iter_mut().zip(ys).zip(cosines.iter().zip(sines)) {
        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    }
}
