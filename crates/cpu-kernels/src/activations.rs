//! The activations and norms of image models and text encoders. All work in place, and keep a NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use crate::elementwise::times_sigmoid;
use crate::isa::Isa;
use crate::simd::{Kernel, LANES, Simd};

/// A smooth function of one value. Each is within 1e-6 of the true one, or of its size if that is
/// over 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curve {
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `x` times the share of a normal distribution that lies below it.
    Gelu,
    /// That, in its approximation by tanh.
    GeluByTanh,
}

impl Curve {
    /// To each of the `values`.
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        isa.run(Bend(self, values));
    }
}

/// Replaces each vector of `values`. The last is filled up with `filler`.
#[inline(always)]
fn map<S: Simd>(simd: S, values: &mut [f32], filler: f32, mut each: impl FnMut(S::F32) -> S::F32) {
    let ((whole, rest), mut last) = (values.as_chunks_mut::<LANES>(), [filler; LANES]);
    last[..rest.len()].copy_from_slice(rest);
    for lanes in whole.iter_mut().chain((!rest.is_empty()).then_some(&mut last)) {
        *lanes = simd.to_array(each(simd.load(lanes)));
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

/// `1 - erf(x)` from zero up, by formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn complementary_erf<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let one = simd.splat(1.0);
    let t = simd.div(one, simd.mul_add(x, simd.splat(0.327_591_1), one));
    let mut series = simd.splat(1.061_405_4);
    for coefficient in [-1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
        series = simd.mul_add(series, t, simd.splat(coefficient));
    }
    simd.mul(simd.mul(series, t), simd.exp(simd.mul(x, simd.sub(simd.splat(0.0), x))))
}

struct Bend<'a>(Curve, &'a mut [f32]);

impl Kernel for Bend<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        /// Beyond it the curves are flat, and infinity times zero would be NaN.
        const FAR: f32 = 20.0;
        let [zero, one, far] = [simd.splat(0.0), simd.splat(1.0), simd.splat(FAR)];
        map(
            simd,
            self.1,
            0.0,
            #[inline(always)]
            |x| match self.0 {
                Curve::Sigmoid => times_sigmoid(simd, one, x),
                Curve::Silu => times_sigmoid(simd, x, x),
                Curve::Tanh => simd.sub(times_sigmoid(simd, simd.splat(2.0), simd.add(x, x)), one),
                Curve::Erf => {
                    let x = simd.min(far, simd.max(simd.splat(-FAR), x));
                    let size = simd.max(simd.sub(zero, x), x);
                    let sign = simd.div(x, simd.max(simd.splat(f32::MIN_POSITIVE), size));
                    simd.mul(sign, simd.sub(one, complementary_erf(simd, size)))
                }
                Curve::Gelu => {
                    let size = simd.min(far, simd.max(simd.sub(zero, x), x));
                    let tail = complementary_erf(simd, simd.mul(size, simd.splat(FRAC_1_SQRT_2)));
                    simd.mul_add(simd.mul(size, simd.splat(-0.5)), tail, simd.max(zero, x))
                }
                Curve::GeluByTanh => {
                    // 1 + tanh(x) is 2 sigmoid(2x), so this is twice √(2/π).
                    const SLOPE: f32 = FRAC_2_SQRT_PI * SQRT_2;
                    let cubic = simd.splat(0.044715 * SLOPE);
                    let factor = simd.mul_add(simd.mul(x, x), cubic, simd.splat(SLOPE));
                    times_sigmoid(simd, x, simd.mul(x, factor))
                }
            },
        );
    }
}

/// Turns scores into shares of 1. If all are minus infinity, the shares are NaN.
pub fn softmax(isa: Isa, values: &mut [f32]) {
    isa.run(Softmax(values));
}

struct Softmax<'a>(&'a mut [f32]);

impl Kernel for Softmax<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (whole, rest) = self.0.as_chunks::<LANES>();
        let mut lanes = simd.splat(f32::NEG_INFINITY);
        for values in whole {
            lanes = simd.max(simd.load(values), lanes);
        }
        let mut largest = f32::NEG_INFINITY;
        for &value in simd.to_array(lanes).iter().chain(rest) {
            largest = if value > largest { value } else { largest };
        }
        let mut total = simd.splat(0.0);
        map(
            simd,
            self.0,
            f32::NEG_INFINITY,
            #[inline(always)]
            |x| {
                let weight = simd.exp(simd.sub(x, simd.splat(largest)));
                total = simd.add(total, weight);
                weight
            },
        );
        let factor = 1.0 / simd.sum_lanes(total);
        for value in self.0 {
            *value *= factor;
        }
    }
}

/// Gives the `values` a mean of 0 and a variance of 1, and then their `gains` and `biases`.
///
/// # Panics
///
/// If the three slices differ in length.
pub fn layer_norm(isa: Isa, values: &mut [f32], [gains, biases]: [&[f32]; 2], epsilon: f32) {
    assert!(values.len() == gains.len() && values.len() == biases.len());
    isa.run(LayerNorm { values, gains, biases, epsilon });
}

struct LayerNorm<'a> {
    values: &'a mut [f32],
    gains: &'a [f32],
    biases: &'a [f32],
    epsilon: f32,
}

impl Kernel for LayerNorm<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let ((whole, rest), len) = (self.values.as_chunks::<LANES>(), self.values.len() as f32);
        let [mut sums, mut squares] = [simd.splat(0.0); 2];
        for values in whole {
            sums = simd.add(sums, simd.load(values));
        }
        let mean = (simd.sum_lanes(sums) + rest.iter().sum::<f32>()) / len;
        for values in whole {
            let deviations = simd.sub(simd.load(values), simd.splat(mean));
            squares = simd.mul_add(deviations, deviations, squares);
        }
        let further: f32 = rest.iter().map(|value| (value - mean).powi(2)).sum();
        let scale = 1.0 / ((simd.sum_lanes(squares) + further) / len + self.epsilon).sqrt();
        for ((value, gain), bias) in self.values.iter_mut().zip(self.gains).zip(self.biases) {
            *value = (*value - mean) * scale * gain + bias;
        }
    }
}
