//! The cheap functions between the products.

use crate::blocks::{PANEL_ROWS, for_each_block};
use crate::isa::Isa;
use crate::simd::{Floats, Kernel, LANES, Simd};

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

/// What a gated linear unit makes of a gate and its value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Gate {
    /// `silu(gate) * value`.
    Silu,
    /// `gelu(gate) * value`, in the approximation by tanh.
    Gelu,
    /// `sigmoid(gate) * value`.
    Sigmoid,
    /// `gate * sigmoid(steepness * gate) * (value + 1)`, as in gpt-oss.
    Clamped {
        /// Of the sigmoid.
        steepness: f32,
        /// The gate is first lowered to this, and the value brought to within it of zero.
        limit: f32,
    },
}

impl Gate {
    /// In each row, the results replace the first half (the gates), and the values are the second half. A
    /// panel whose rows are arranged so gives a gated layer in one product.
    pub fn apply(self, isa: Isa, rows: &mut [[f32; PANEL_ROWS]]) {
        isa.run(Gated(self, rows));
    }
}

/// Applies [`Gate::Silu`].
pub fn swiglu(isa: Isa, rows: &mut [[f32; PANEL_ROWS]]) {
    Gate::Silu.apply(isa, rows);
}

/// `factor * sigmoid(x)`.
#[inline(always)]
fn times_sigmoid<S: Simd>(simd: S, factor: S::F32, x: S::F32) -> S::F32 {
    each_times_sigmoid(simd, [factor], [x])[0]
}

#[inline(always)]
pub(crate) fn each_times_sigmoid<S: Simd, const N: usize>(
    simd: S,
    factors: [S::F32; N],
    x: [S::F32; N],
) -> [S::F32; N] {
    simd.div(factors, simd.add(simd.splat(1.0), simd.exp_of_each(simd.mul(x, simd.splat(-1.0)))))
}

/// GELU's approximation by tanh is `x` times the sigmoid of this.
#[inline(always)]
pub(crate) fn gelu_argument<S: Simd, V: Floats<S>>(simd: S, x: V) -> V {
    // 1 + tanh(x) is 2 sigmoid(2x), so this is twice √(2/π).
    const SLOPE: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
    simd.mul(x, simd.mul_add(simd.mul(x, x), simd.splat(0.044715 * SLOPE), simd.splat(SLOPE)))
}

struct Gated<'a>(Gate, &'a mut [[f32; PANEL_ROWS]]);

impl Kernel for Gated<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for row in self.1 {
            let halves = row.as_chunks_mut::<LANES>().0;
            let (gates, values) = (simd.load(&halves[0]), simd.load(&halves[1]));
            let (factor, x, values) = match self.0 {
                Gate::Silu => (gates, gates, values),
                Gate::Sigmoid => (simd.splat(1.0), gates, values),
                Gate::Gelu => (gates, gelu_argument(simd, gates), values),
                Gate::Clamped { steepness, limit } => {
                    let gates = simd.min(simd.splat(limit), gates);
                    let values = simd.min(simd.splat(limit), simd.max(simd.splat(-limit), values));
                    (
                        gates,
                        simd.mul(gates, simd.splat(steepness)),
                        simd.add(values, simd.splat(1.0)),
                    )
                }
            };
            halves[0] = simd.to_array(simd.mul(times_sigmoid(simd, factor, x), values));
        }
    }
}

/// Replaces each value with `value * sigmoid(value)`.
pub fn silu(isa: Isa, values: &mut [f32]) {
    isa.run(Squash { values, cap: None });
}

/// Replaces each value with `cap * tanh(value / cap)`.
pub fn soft_cap(isa: Isa, cap: f32, values: &mut [f32]) {
    isa.run(Squash { values, cap: Some(cap) });
}

struct Squash<'a> {
    values: &'a mut [f32],
    cap: Option<f32>,
}

impl Kernel for Squash<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let ((whole, rest), mut last) = (self.values.as_chunks_mut::<LANES>(), [0.0; LANES]);
        last[..rest.len()].copy_from_slice(rest);
        for lanes in whole.iter_mut().chain([&mut last]) {
            let x = simd.load(lanes);
            *lanes = simd.to_array(match self.cap {
                None => times_sigmoid(simd, x, x),
                Some(cap) => {
                    let x = simd.mul(x, simd.splat(2.0 / cap));
                    simd.sub(times_sigmoid(simd, simd.splat(2.0 * cap), x), simd.splat(cap))
                }
            });
        }
        rest.copy_from_slice(&last[..rest.len()]);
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
