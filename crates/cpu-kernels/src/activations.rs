//! The activations and norms of image models and text encoders. All work in place, and keep a NaN.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::elementwise::{each_times_sigmoid, gelu_argument};
use crate::isa::Isa;
use crate::simd::{Floats, Kernel, LANES, Simd};

/// An activation function. Each is within 1e-6 of the true one, or of its size if that is over 1.
#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// The least and the most that the result can be.
    Clip([f32; 2]),
    /// `x` times the first plus the second, brought to between 0 and 1.
    HardSigmoid([f32; 2]),
    /// `x` times that.
    HardSwish([f32; 2]),
    /// With the slope below zero.
    LeakyRelu(f32),
}

impl Curve {
    /// Negative values become zero.
    pub const RELU: Self = Self::Clip([0.0, f32::INFINITY]);

    /// To each of the `values`.
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        isa.run(Bend(self, values));
    }

    #[inline(always)]
    pub(crate) fn apply_on<S: Simd>(self, simd: S, values: &mut [f32]) {
        simd.enter(Bend(self, values));
    }

    #[inline(always)]
    pub(crate) fn of<S: Simd, const N: usize>(self, simd: S, x: [S::F32; N]) -> [S::F32; N] {
        /// Beyond it the curves are flat, and infinity times zero would be NaN.
        const FAR: f32 = 20.0;
        let [zero, one] = [simd.splat(0.0), simd.splat(1.0)];
        match self {
            Self::Sigmoid => each_times_sigmoid(simd, one, x),
            Self::Silu => each_times_sigmoid(simd, x, x),
            Self::Tanh => simd.sub(each_times_sigmoid(simd, simd.splat(2.0), simd.add(x, x)), one),
            Self::Erf => {
                let x = clip(simd, x, [-FAR, FAR]);
                let size = simd.max(simd.sub(zero, x), x);
                let sign = simd.div(x, simd.max(simd.splat(f32::MIN_POSITIVE), size));
                simd.mul(sign, simd.sub(one, complementary_erf(simd, size)))
            }
            Self::Gelu => {
                let size = simd.min(simd.splat(FAR), simd.max(simd.sub(zero, x), x));
                let tail = complementary_erf(simd, simd.mul(size, simd.splat(FRAC_1_SQRT_2)));
                simd.mul_add(simd.mul(size, simd.splat(-0.5)), tail, simd.max(zero, x))
            }
            Self::GeluByTanh => each_times_sigmoid(simd, x, gelu_argument(simd, x)),
            Self::Clip(bounds) => clip(simd, x, bounds),
            Self::HardSigmoid(line) => hard_sigmoid(simd, x, line),
            Self::HardSwish(line) => simd.mul(x, hard_sigmoid(simd, x, line)),
            Self::LeakyRelu(slope) => {
                simd.mul_add(simd.splat(slope), simd.min(zero, x), simd.max(zero, x))
            }
        }
    }
}

#[inline(always)]
fn clip<S: Simd, V: Floats<S>>(simd: S, x: V, [least, most]: [f32; 2]) -> V {
    simd.min(simd.splat(most), simd.max(simd.splat(least), x))
}

#[inline(always)]
fn hard_sigmoid<S: Simd, V: Floats<S>>(simd: S, x: V, [slope, offset]: [f32; 2]) -> V {
    clip(simd, simd.mul_add(x, simd.splat(slope), simd.splat(offset)), [0.0, 1.0])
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
fn complementary_erf<S: Simd, const N: usize>(simd: S, x: [S::F32; N]) -> [S::F32; N] {
    let one = simd.splat(1.0);
    let t = simd.div(one, simd.mul_add(x, simd.splat(0.327_591_1), one));
    let mut series = simd.splat(1.061_405_4);
    for coefficient in [-1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
        series = simd.mul_add(series, t, simd.splat(coefficient));
    }
    simd.mul(simd.mul(series, t), simd.exp_of_each(simd.mul(x, simd.sub(simd.splat(0.0), x))))
}

struct Bend<'a>(Curve, &'a mut [f32]);

impl Kernel for Bend<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match S::PARTS {
            1 => self.in_groups_of::<S, 4>(simd),
            _ => self.in_groups_of::<S, 2>(simd),
        }
    }
}

impl Bend<'_> {
    #[inline(always)]
    fn in_groups_of<S: Simd, const N: usize>(self, simd: S) {
        let whole = self.1.len() / (N * LANES) * N * LANES;
        let (whole, rest) = self.1.split_at_mut(whole);
        for group in whole.as_chunks_mut::<LANES>().0.as_chunks_mut::<N>().0 {
            let mut x = [simd.splat(0.0); N];
            for at in 0..N {
                x[at] = simd.load(&group[at]);
            }
            for (values, y) in group.iter_mut().zip(self.0.of(simd, x)) {
                *values = simd.to_array(y);
            }
        }
        for values in rest.chunks_mut(LANES) {
            simd.store_first(self.0.of(simd, [simd.load_first(values)])[0], values);
        }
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
