//! Every kernel, on every instruction set of this processor, against plain f64 arithmetic.

mod numbers;

use convoy_cpu_kernels::{
    Arena, Isa, PANEL_ROWS, WeightFormat, Weights, rms_norm, rotate_halves, round_row, rounded_len,
    swiglu,
};
use half::{bf16, f16};
use proptest::prelude::*;
use test_support::stored_blocks;

use self::numbers::{bits, dot, random};

const FORMATS: [WeightFormat; 4] =
    [WeightFormat::F32, WeightFormat::F16, WeightFormat::Bf16, WeightFormat::Q8_0];

fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).fold(0.0, f32::max)
}

fn rounded_weights(format: WeightFormat, row: &[f32]) -> Vec<f32> {
    let round_block = |block: &[f32]| {
        let scale = largest(block.iter().copied()) / 127.0;
        Vec::from_iter(block.iter().map(|&value| match format {
            WeightFormat::F16 => f16::from_f32(value).to_f32(),
            WeightFormat::Bf16 => bf16::from_f32(value).to_f32(),
            WeightFormat::Q8_0 => (value * scale.recip()).round() * f16::from_f32(scale).to_f32(),
            _ => value,
        }))
    };
    row.chunks(32).flat_map(round_block).collect()
}

fn rounded_inputs(format: WeightFormat, row: &[f32]) -> Vec<f32> {
    use WeightFormat::*;
    let scale = |block: &[f32]| {
        let pair_sums = block.chunks(2).map(|pair| pair.iter().sum());
        largest(block.iter().copied().chain(pair_sums)) * (1.0 / 127.0)
    };
    let unit = largest(row.chunks(32).map(scale)) / 32767.0;
    let round_block = |block: &[f32]| {
        let (scale, inverse) = (scale(block), scale(block).recip());
        let scale = match format {
            Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q2K | Q4K | Q5K | Q6K => {
                (scale * unit.recip()).round_ties_even() * unit
            }
            _ => scale,
        };
        Vec::from_iter(block.iter().map(|value| (value * inverse).round_ties_even() * scale))
    };
    match format {
        F32 | F16 | Bf16 => row.to_vec(),
        _ => row.chunks(32).flat_map(round_block).collect(),
    }
}

fn pack(isa: Isa, format: WeightFormat, values: &[f32], columns: usize) -> Weights {
    let rows = values.len() / columns;
    let mut weights = Weights::zeroed(&mut Arena::new(), format, rows, columns).unwrap();
    for mut panel in weights.panels_mut() {
        panel.fill(isa, &values[panel.rows().start * columns..panel.rows().end * columns]);
    }
    weights
}

fn pack_stored(
    isa: Isa,
    format: WeightFormat,
    stored: &[u8],
    [rows, columns]: [usize; 2],
) -> Weights {
    let (mut weights, len) =
        (Weights::zeroed(&mut Arena::new(), format, rows, columns).unwrap(), stored.len() / rows);
    for mut panel in weights.panels_mut() {
        // The last panel is mostly short, and takes the other way.
        let own = Vec::from_iter(stored.chunks(len).skip(panel.rows().start).take(PANEL_ROWS));
        match own.len() {
            PANEL_ROWS => panel.copy_stored_rows(isa, &own),
            _ => {
                panel.rows().zip(own).for_each(|(row, stored)| panel.copy_stored(isa, row, stored));
            }
        }
    }
    weights
}

/// The outputs for each row of `inputs`.
fn multiply(isa: Isa, weights: &Weights, inputs: &[f32]) -> Vec<Vec<f32>> {
    let (format, columns) = (weights.format(), weights.columns());
    let rows = inputs.len() / columns;
    let mut packed = vec![u32::MAX; rows * format.packed_input_len(columns)];
    format.pack_inputs(isa, inputs, columns, &mut packed);
    let mut outputs = vec![Vec::new(); rows];
    for panel in 0..weights.rows().div_ceil(PANEL_ROWS) {
        let mut sums = vec![[f32::NAN; PANEL_ROWS]; rows];
        weights.multiply_panel(isa, panel, &packed, &mut sums);
        outputs.iter_mut().zip(sums).for_each(|(outputs, sums)| outputs.extend(sums));
    }
    outputs.iter_mut().for_each(|outputs| outputs.truncate(weights.rows()));
    outputs
}

proptest! {
    #![proptest_config(test_support::seeded(40))]

    #[test]
    fn products_are_right_and_blind_to_their_batch(
        outputs in 1..70usize,
        columns in prop_oneof![4 => 1..140usize, 1 => 390..420usize],
        rows in prop_oneof![4 => 1..30usize, 1 => 49..80usize],
        seed: u64,
    ) {
        let (values, inputs) = (random(seed, outputs * columns), random(!seed, rows * columns));
        for format in FORMATS {
            let rounded = values.chunks(columns).map(|row| rounded_weights(format, row));
            let rounded = Vec::from_iter(rounded);
            for isa in Isa::available() {
                let weights = pack(isa, format, &values, columns);
                let mut unpacked = vec![0.0; columns];
                for (index, expected) in rounded.iter().enumerate() {
                    weights.copy_row(index, &mut unpacked);
                    prop_assert_eq!(&unpacked, expected, "{} on {}", format, isa);
                }
                let together = multiply(isa, &weights, &inputs);
                for (input, actual) in inputs.chunks(columns).zip(together) {
                    prop_assert_eq!(bits(&actual), bits(&multiply(isa, &weights, input)[0]));
                    let input = rounded_inputs(format, input);
                    for (&actual, row) in actual.iter().zip(&rounded) {
                        let error = (f64::from(actual) - dot(&input, row)).abs();
                        prop_assert!(error < 5e-5 * (1 + columns / 140) as f64, "{format} on {isa} is off by {error}");
                    }
                }
            }
        }
    }

    #[test]
    fn stored_blocks_keep_their_values_and_multiply_rightly(
        outputs in 1..70usize, blocks in 1..3usize, rows in 1..30usize, seed: u64,
    ) {
        for &format in WeightFormat::ALL {
            let kind = format.to_string();
            let columns = (blocks * 75).next_multiple_of(stored_blocks::describe(&kind).2);
            let stored = stored_blocks::random(&kind, outputs * columns, seed);
            let (values, inputs) = (stored_blocks::decode(&kind, &stored), random(!seed, rows * columns));
            let mut unpacked = vec![f32::NAN; values.len()];
            format.decode(&stored, &mut unpacked);
            prop_assert_eq!(&unpacked, &values, "{}", format);
            for isa in Isa::available() {
                let weights = pack_stored(isa, format, &stored, [outputs, columns]);
                weights.copy_row(outputs - 1, &mut unpacked[..columns]);
                prop_assert_eq!(&unpacked[..columns], &values[values.len() - columns..]);
                for (input, actual) in inputs.chunks(columns).zip(multiply(isa, &weights, &inputs)) {
                    prop_assert_eq!(bits(&actual), bits(&multiply(isa, &weights, input)[0]));
                    let input = rounded_inputs(format, input);
                    for (&actual, row) in actual.iter().zip(values.chunks(columns)) {
                        let error = (f64::from(actual) - dot(&input, row)).abs();
                        prop_assert!(error < 2e-5, "{format} on {isa} is off by {error}");
                    }
                }
            }
        }
    }

    #[test]
    fn rounding_is_within_a_step(columns in 1..600usize, seed: u64) {
        use WeightFormat::*;
        let (values, isa) = (random(seed, columns), Isa::from_env()?);
        for (format, bits) in [(Q4_0, 4), (Q4_1, 4), (Q4K, 4), (Q5_0, 5), (Q5_1, 5), (Q5K, 5), (Q6K, 6), (Q2K, 2), (Q3K, 3), (Iq3S, 4), (Iq4Xs, 3), (Iq4Nl, 3), (Mxfp4, 3)] {
            let (weights, mut rounded) = (pack(isa, format, &values, columns), vec![0.0; columns]);
            weights.copy_row(0, &mut rounded);
            let worst = largest(rounded.iter().zip(&values).map(|(a, b)| a - b));
            prop_assert!(worst <= 4.1 / (1 << bits) as f32, "{format} is off by {worst}");
            let expected = dot(&rounded_inputs(format, &values), &rounded);
            let actual = f64::from(multiply(isa, &weights, &values)[0][0]);
            prop_assert!((actual - expected).abs() < 1e-3, "{format}: {actual}, {expected}");
        }
    }

    #[test]
    fn rms_norm_is_right(len in 1..200usize, seed: u64) {
        let (input, gains) = (random(seed, len), random(!seed, len));
        let rms = (dot(&input, &input) / len as f64 + 0.01).sqrt();
        for isa in Isa::available() {
            let mut output = vec![f32::NAN; len];
            rms_norm(isa, &input, &gains, 0.01, &mut output);
            for ((&output, input), gain) in output.iter().zip(&input).zip(&gains) {
                prop_assert!((f64::from(output) - f64::from(input * gain) / rms).abs() < 1e-5);
            }
        }
    }
}

#[test]
fn the_largest_bytes_do_not_saturate() {
    let signs = [[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0], [1.0, 0.0]];
    let values = Vec::from_iter(signs.iter().flat_map(|pair| pair.repeat(32)));
    for isa in Isa::available() {
        let weights = pack(isa, WeightFormat::Q8_0, &values, 64);
        for (input, outputs) in values.chunks(64).zip(multiply(isa, &weights, &values)) {
            let input = rounded_inputs(WeightFormat::Q8_0, input);
            for (row, output) in values.chunks(64).zip(outputs) {
                assert!((f64::from(output) - dot(&input, row)).abs() < 0.01, "on {isa}");
            }
        }
    }
}

#[test]
fn the_largest_codes_do_not_overflow() {
    for &format in &WeightFormat::ALL[4..] {
        // Every bit is set, but for those that would make an f16 a NaN.
        let mut stored = stored_blocks::random(&format.to_string(), 256, 0);
        let len = stored_blocks::describe(&format.to_string()).3;
        stored.fill(0xff);
        let scales: &[usize] = match format {
            WeightFormat::Q6K => &[209],
            WeightFormat::Q3K => &[109],
            WeightFormat::Q2K => &[81, 83],
            WeightFormat::Iq1M => &[55],
            WeightFormat::Mxfp4 => &[0],
            WeightFormat::Q4_1 | WeightFormat::Q5_1 | WeightFormat::Q4K | WeightFormat::Q5K => {
                &[1, 3]
            }
            _ => &[1],
        };
        stored.chunks_mut(len).for_each(|block| scales.iter().for_each(|&at| block[at] = 0x10));
        let values = stored_blocks::decode(&format.to_string(), &stored);
        for (isa, sign) in Isa::available().flat_map(|isa| [(isa, 1.0), (isa, -1.0)]) {
            let actual = multiply(isa, &pack_stored(isa, format, &stored, [1, 256]), &[sign; 256]);
            let expected = dot(&rounded_inputs(format, &[sign; 256]), &values);
            let size: f32 = values.iter().map(|value| value.abs()).sum();
            assert!(
                (f64::from(actual[0][0]) - expected).abs() < 1e-5 * f64::from(size),
                "{format} on {isa}"
            );
        }
    }
}

#[test]
fn beside_a_huge_input_the_others_lose_less_than_its_own_rounding_costs() {
    let (isa, values) = (Isa::from_env().unwrap(), random(1, 32 * 4096));
    let weights = pack(isa, WeightFormat::Q4K, &values, 4096);
    for huge in [1e1, 1e2, 1e3, 1e4, 1e5, 1e6] {
        let mut input = random(2, 4096);
        input[..32].iter_mut().for_each(|value| *value *= huge);
        let in_bytes = rounded_inputs(WeightFormat::Q8_0, &input);
        let (mut row, mut of_scales, mut of_bytes) = (vec![0.0; 4096], 0.0, 0.0);
        for (at, &actual) in multiply(isa, &weights, &input)[0].iter().enumerate() {
            weights.copy_row(at, &mut row);
            of_scales += (f64::from(actual) - dot(&in_bytes, &row)).powi(2);
            of_bytes += (dot(&input, &row) - dot(&in_bytes, &row)).powi(2);
        }
        assert!(of_scales < 0.01 * of_bytes, "beside {huge}: {of_scales}, {of_bytes}");
    }
}

#[test]
fn numbers_from_mxfp4_stay_as_they_are() {
    let mut values = stored_blocks::decode("MXFP4", &stored_blocks::random("MXFP4", 320, 1));
    // Blocks that leave their largest levels unused.
    values[..32]
        .iter_mut()
        .zip([0.0, 0.5, -1.0, 1.5].iter().cycle())
        .for_each(|(value, own)| *value = *own);
    values[32..64].fill(0.0);
    let mut rounded = vec![f32::NAN; 320];
    pack(Isa::from_env().unwrap(), WeightFormat::Mxfp4, &values, 320).copy_row(0, &mut rounded);
    assert_eq!(rounded, values);
}

#[test]
fn zeros_stay_zero_and_a_nan_spreads_to_its_row_alone() {
    let mut inputs = vec![0.0; 80];
    inputs[45] = f32::NAN;
    for (isa, format) in
        Isa::available().flat_map(|isa| WeightFormat::ALL.iter().map(move |&format| (isa, format)))
    {
        let outputs = multiply(isa, &pack(isa, format, &random(0, 40), 40), &inputs);
        assert!(outputs[0][0] == 0.0 && outputs[1][0].is_nan(), "{format} on {isa}");
    }
}

#[test]
fn swiglu_is_right_over_the_whole_range() {
    for isa in Isa::available() {
        for gate in (-2000..2000).map(|step| step as f32 * 0.0713).chain([-1e30, 1e30]) {
            let mut rows = [std::array::from_fn(|lane| if lane < 16 { gate } else { 3.0 })];
            swiglu(isa, &mut rows);
            let expected = 3.0 * f64::from(gate) / (1.0 + f64::from(-gate).exp());
            let allowed = 1e-6 * expected.abs() + 1e-37 * f64::from(gate.abs());
            assert!((f64::from(rows[0][7]) - expected).abs() <= allowed, "at {gate} on {isa}");
        }
    }
}

#[test]
fn halves_are_rotated_in_pairs() {
    let mut head = [1.0, 2.0, 3.0, 4.0];
    rotate_halves(&mut head, &[1.0, 0.0, 0.0, 1.0]);
    assert_eq!(head, [1.0, -4.0, 3.0, 2.0]);
}

#[test]
fn instruction_sets_go_by_name() {
    for isa in Isa::available() {
        assert_eq!(isa.name().to_uppercase().parse::<Isa>().unwrap(), isa);
    }
    assert!("mmx".parse::<Isa>().unwrap_err().to_string().contains("which has scalar"));
}

proptest! {
    #![proptest_config(test_support::seeded(30))]

    #[test]
    fn rows_that_are_rounded_in_parts_pack_as_they_would_whole(
        (rows, columns, cut) in (1..30usize, 1..400usize, 0..12usize),
        seed in any::<u64>(),
    ) {
        let inputs = random(seed, rows * columns);
        for isa in Isa::available() {
            let parts = inputs.chunks(columns).flat_map(|row| <[_; 2]>::from(row.split_at(32 * cut.min(columns / 32))));
            let rounded = Vec::from_iter(parts.flat_map(|part| {
                let mut words = vec![0; rounded_len(part.len())];
                round_row(isa, part, &mut words);
                words
            }));
            for format in WeightFormat::ALL.iter().filter(|format| format.rounds_inputs()) {
                let [mut whole, mut apart] = [1, 2].map(|junk| vec![junk; rows * format.packed_input_len(columns)]);
                format.pack_inputs(isa, &inputs, columns, &mut whole);
                format.pack_rounded(isa, &rounded, columns, &mut apart);
                prop_assert!(whole == apart, "{format} on {isa}");
            }
        }
    }
}
