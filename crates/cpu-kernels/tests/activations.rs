//! The activations and norms against their definitions, on every instruction set.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use convoy_cpu_kernels::{Curve, Isa, layer_norm, softmax};
use proptest::collection::vec;
use proptest::prelude::*;

/// By the series whose terms all have one sign.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let terms = (0..200).scan(x, |term, n| {
        Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 3)))
    });
    FRAC_2_SQRT_PI * (-x * x).exp() * terms.sum::<f64>()
}

type Definition = fn(f64) -> f64;

const CURVES: [(Curve, Definition); 10] = [
    (Curve::Clip([-1.0, 6.0]), |x| x.clamp(-1.0, 6.0)),
    (Curve::HardSigmoid([0.25, 0.5]), |x| (x / 4.0 + 0.5).clamp(0.0, 1.0)),
    (Curve::HardSwish([0.25, 0.5]), |x| x * (x / 4.0 + 0.5).clamp(0.0, 1.0)),
    (Curve::LeakyRelu(0.125), |x| if x < 0.0 { x / 8.0 } else { x }),
    (Curve::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Curve::Silu, |x| x / (1.0 + (-x).exp())),
    (Curve::Tanh, f64::tanh),
    (Curve::Erf, erf),
    (Curve::Gelu, |x| x / 2.0 * (1.0 + erf(x / SQRT_2))),
    (Curve::GeluByTanh, |x| {
        x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    }),
];

#[track_caller]
fn assert_makes(
    values: &[f32],
    kernel: impl Fn(Isa, &mut [f32]),
    bound: f64,
    of: impl Fn(f64) -> f64,
) {
    for isa in Isa::available() {
        let mut results = values.to_vec();
        kernel(isa, &mut results);
        for (&x, y) in values.iter().zip(results) {
            let expected = of(x.into());
            let is_near = (f64::from(y) - expected).abs() <= bound * expected.abs().max(1.0);
            assert!(
                is_near || y.is_nan() && expected.is_nan(),
                "{isa:?}: {x} gave {y}, for {expected}"
            );
        }
    }
}

proptest! {
    #![proptest_config(test_support::seeded(48))]

    #[test]
    fn curves(mut values in vec(-8.0..8.0_f32, 0..70)) {
        values.extend([0.0, 1e-30, 100.0, -100.0, 1e12, -1e12, f32::NAN]);
        for (curve, definition) in CURVES {
            assert_makes(&values, |isa, values| curve.apply(isa, values), 1e-6, definition);
        }
    }

    #[test]
    fn shares(mut values in vec(90.0..110.0_f32, 1..70)) {
        values.push(f32::NEG_INFINITY);
        let total: f64 = values.iter().map(|&x| f64::from(x).exp()).sum();
        assert_makes(&values, softmax, 1e-6, |x| x.exp() / total);
    }

    #[test]
    fn norms(values in vec(10.0..20.0_f32, 1..70)) {
        let len = values.len();
        let mean_of = |term: &dyn Fn(f64) -> f64| values.iter().map(|&x| term(x.into())).sum::<f64>() / len as f64;
        let mean = mean_of(&|x| x);
        let spread = (mean_of(&|x| (x - mean).powi(2)) + 0.5).sqrt();
        let kernel = |isa, values: &mut [f32]| layer_norm(isa, values, [&vec![2.0; len], &vec![1.0; len]], 0.5);
        assert_makes(&values, kernel, 1e-5, |x| (x - mean) / spread * 2.0 + 1.0);
    }
}
