//! The logits are right, and do not depend on how the work is divided.

use std::num::NonZeroUsize;
use std::path::Path;

use cpu_kernels::{CacheFormat, Isa, WeightFormat};
use proptest::prelude::*;
use serde_json::json;
use test_support::made_up_model::{Dtype, MadeUpModel, Recipe, VOCABULARY};

use crate::{Setup, reference};

/// What the f16 cache costs.
pub const FLOAT_TOLERANCE: f64 = 2e-3;
pub const Q8_TOLERANCE: f64 = 0.06;

pub fn tokens(len: usize) -> Vec<u32> {
    (0..len).map(|at| ((at * at + 3 * at) % VOCABULARY) as u32).collect()
}

/// The logits after each of these lengths of `tokens`, in one session.
pub fn logits_at(setup: &Setup, model: &Path, tokens: &[u32], lens: &[usize]) -> Vec<Vec<f32>> {
    let logits = setup.run(model, |session, _| {
        lens.iter().map(|&len| Ok(session.logits(&tokens[..len])?.to_vec())).collect()
    });
    logits.unwrap()
}

pub fn bits(logits: &[Vec<f32>]) -> Vec<u32> {
    logits.iter().flatten().map(|logit| logit.to_bits()).collect()
}

/// The largest error of any position, as a share of the length of its logits.
pub fn worst_error(setup: &Setup, model: &Path, expected: &[Vec<f64>]) -> f64 {
    let lens = [1, 2, 33, 34, 35, expected.len()];
    let actual = logits_at(setup, model, &tokens(expected.len()), &lens);
    let errors = actual.iter().zip(lens).map(|(actual, len)| {
        let pairs = || actual.iter().zip(&expected[len - 1]);
        let error: f64 = pairs().map(|(&a, e)| (f64::from(a) - e).powi(2)).sum();
        (error / pairs().map(|(_, e)| e * e).sum::<f64>()).sqrt()
    });
    errors.max_by(f64::total_cmp).unwrap()
}

#[test]
fn every_format_agrees_with_plain_f64() {
    for (dtype, tied, shards) in
        [(Dtype::F32, false, 1), (Dtype::F16, true, 1), (Dtype::BF16, false, 3)]
    {
        let model = MadeUpModel::new(Recipe { dtype, tied, shards, seed: 2, ..Recipe::default() });
        let expected = reference::logits(&model, &reference::plain_frequencies(), &tokens(70));
        for isa in Isa::available() {
            let setup = Setup::on(2).with(|options| options.isa = Some(isa));
            let error = worst_error(&setup, model.path(), &expected);
            assert!(error < FLOAT_TOLERANCE, "{dtype} on {isa} is off by {error}");

            let setup = setup.with(|options| options.quantize = Some(WeightFormat::Q8_0));
            let error = worst_error(&setup, model.path(), &expected);
            assert!(
                (FLOAT_TOLERANCE..Q8_TOLERANCE).contains(&error),
                "Q8_0 on {isa} is off by {error}"
            );
        }
    }
}

#[test]
fn a_cache_in_bytes_is_near_and_either_gives_the_same_bits_in_a_long_context() {
    let model = MadeUpModel::new(Recipe::default());
    model.set("config.json", "max_position_embeddings", 1100.into());
    let expected = reference::logits(&model, &reference::plain_frequencies(), &tokens(70));
    let in_bytes = Setup::on(1).with(|options| options.kv_cache = CacheFormat::Q8_0);
    let error = worst_error(&in_bytes, model.path(), &expected);
    assert!((FLOAT_TOLERANCE..Q8_TOLERANCE).contains(&error), "it is off by {error}");

    // On several threads, a short step takes its strands apart.
    let lens = [510, 514, 515, 1090, 1091, 1100];
    for format in [CacheFormat::F16, CacheFormat::Q8_0] {
        let logits = |setup: Setup| {
            let setup = setup.with(|options| options.kv_cache = format);
            bits(&logits_at(&setup, model.path(), &tokens(1100), &lens))
        };
        let many = Setup { threads: 9, ..Setup::on(1) }.with(|it| it.threads = 9.try_into().ok());
        let expected = logits(Setup::on(1));
        assert!(logits(many) == expected, "{format:?}");
        assert!(logits(Setup::in_groups(2, 2)) == expected, "{format:?}");
    }
}

#[test]
fn rope_scaling_changes_the_frequencies() {
    let plain = reference::plain_frequencies();
    // The second pair turns 2.94 times in 64 positions, so it is 65% kept; later ones turn less.
    let blend = (64.0 * plain[1] / std::f64::consts::TAU - 1.0) / 3.0;
    let llama3 = [1.0, blend + (1.0 - blend) / 8.0, 0.125, 0.125, 0.125];
    let llama3_settings = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    });
    for (key, settings, factors) in [
        ("rope_scaling", json!({ "type": "linear", "factor": 4 }), [0.25; 5]),
        ("rope_parameters", llama3_settings, llama3),
    ] {
        let model = MadeUpModel::new(Recipe::default());
        model.set("config.json", key, settings);
        let frequencies = Vec::from_iter(plain.iter().zip(factors).map(|(plain, by)| plain * by));
        let expected = reference::logits(&model, &frequencies, &tokens(70));
        assert!(worst_error(&Setup::on(1), model.path(), &expected) < FLOAT_TOLERANCE, "{key}");
    }
}

proptest! {
    #![proptest_config(test_support::seeded(40))]

    /// The lengths go up and down, so the cache is extended, cut back and overwritten.
    #[test]
    fn logits_are_the_same_bits_however_the_work_is_divided(
        (ranks, group_size) in (1..=7usize, 1..=7usize),
        (family, tied, width) in (prop::sample::select(&["Llama", "Qwen2", "Qwen3"]), any::<bool>(), prop::sample::select(&[44, 100])),
        threads in 1..4usize,
        micro_batch in prop::option::of(1..80usize),
        lens in prop::collection::vec(1..=300usize, 1..4),
        dtype in prop::sample::select(&[Dtype::F32, Dtype::F16, Dtype::BF16]),
        quantize in prop::option::of(prop::sample::select(WeightFormat::ALL)),
        isa in prop::sample::select(Vec::from_iter(Isa::available())),
    ) {
        let model = MadeUpModel::new(Recipe { dtype, family, tied, width, ..Recipe::default() });
        let mut plain = Setup::on(1);
        (plain.options.quantize, plain.options.isa) = (quantize, Some(isa));
        let divided = Setup { threads, ..Setup::in_groups(ranks, group_size) }.with(|options| {
            (options.quantize, options.isa) = (quantize, Some(isa));
            options.micro_batch = micro_batch.and_then(NonZeroUsize::new);
        });

        let tokens = tokens(300);
        let one_by_one = logits_at(&plain, model.path(), &tokens, &Vec::from_iter(1..=300));
        let expected = Vec::from_iter(lens.iter().map(|len| one_by_one[len - 1].clone()));
        prop_assert!(bits(&logits_at(&divided, model.path(), &tokens, &lens)) == bits(&expected));
    }
}

#[test]
fn every_layout_of_up_to_seven_ranks_gives_the_same_bits() {
    let model = MadeUpModel::new(Recipe { width: 130, tied: true, ..Recipe::default() });
    let logits = |setup: Setup| {
        let setup = setup.with(|options| options.quantize = Some(WeightFormat::Q8_0));
        bits(&logits_at(&setup, model.path(), &tokens(150), &[1, 2, 149, 150]))
    };
    let expected = logits(Setup::on(1));
    for (ranks, size) in (1..=7).flat_map(|ranks| (1..=ranks).map(move |size| (ranks, size))) {
        for is_buffered in [false, true] {
            let setup = Setup { is_buffered, ..Setup::in_groups(ranks, size) };
            assert!(logits(setup.clone()) == expected, "{setup:?}");
        }
    }
    for split in [[5.0, 1.0, 2.0, 1.0], [1.0, 99.0, 99.0, 1.0]] {
        let unequal = Setup::in_groups(4, 2).with(|options| options.split = Some(split.into()));
        assert!(logits(unequal) == expected, "{split:?}");
    }
}

#[test]
fn another_sequence_leaves_no_trace() {
    let model = MadeUpModel::new(Recipe::default());
    let mut other = tokens(90);
    other[20..].reverse();
    let after_other = Setup::on(3).with(|options| options.split = Some(vec![3.0, 1.0, 1.0])).run(
        model.path(),
        |session, _| {
            session.logits(&other)?;
            Ok(session.logits(&tokens(50))?.to_vec())
        },
    );
    assert_eq!(
        bits(&[after_other.unwrap()]),
        bits(&logits_at(&Setup::on(1), model.path(), &tokens(50), &[50]))
    );
}
