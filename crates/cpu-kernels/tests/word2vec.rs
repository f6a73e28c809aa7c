//! word2vec's steps and loss, on every instruction set of this processor, against plain f64.

use convoy_cpu_kernels::{Isa, Parts, Predictor, Window, Windows, WordVectors};
use proptest::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use test_support::seeded;

const TILE: usize = 6;
const RATE: f64 = 0.1;

/// Word `w` has rows `2w` (input) and `2w + 1` (output).
#[derive(Clone, Debug)]
struct Plain(Vec<Vec<f64>>);

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(to: &mut [f64], factor: f64, from: &[f64]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += factor * from);
}

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// A window's input rows, and its output rows with their labels. `None` is passed over.
type Example = (Vec<usize>, Vec<Option<(usize, f64)>>);

fn examples(windows: &Windows) -> impl Iterator<Item = Example> {
    let negatives = windows.negatives.chunks(windows.negatives.len() / windows.windows.len());
    windows.windows.iter().zip(negatives).map(|(&Window { start, centre, end }, negatives)| {
        let row = |at: u32| 2 * windows.text[at as usize] as usize;
        let inputs = (start..end).filter(|&at| at != centre).map(row).collect();
        let negatives = negatives.iter().map(|&word| 2 * word as usize);
        let negatives = negatives.map(|word| (word != row(centre)).then_some((word + 1, 0.0)));
        (inputs, [Some((row(centre) + 1, 1.0))].into_iter().chain(negatives).collect())
    })
}

impl Plain {
    /// The vectors that predict, each with the rows that it stands for.
    fn predictors(&self, predictor: Predictor, inputs: &[usize]) -> Vec<(Vec<f64>, Vec<usize>)> {
        if predictor == Predictor::EachWord {
            return inputs.iter().map(|&row| (self.0[row].clone(), vec![row])).collect();
        }
        let mut mean = vec![0.0; self.0[0].len()];
        inputs.iter().for_each(|&row| add(&mut mean, 1.0 / inputs.len() as f64, &self.0[row]));
        vec![(mean, inputs.to_vec())]
    }

    fn loss(&self, predictor: Predictor, windows: &Windows) -> f64 {
        let mut sum = 0.0;
        for (inputs, outputs) in examples(windows) {
            let predictors = self.predictors(predictor, &inputs);
            for (x, _) in &predictors {
                for &(row, label) in outputs.iter().flatten() {
                    let margin = (2.0 * label - 1.0) * dot(x, &self.0[row]);
                    sum -= logistic(margin).ln() / predictors.len() as f64;
                }
            }
        }
        sum
    }

    fn train(&mut self, predictor: Predictor, windows: &Windows) {
        let tile_inputs = if predictor == Predictor::EachWord { TILE } else { usize::MAX };
        for (inputs, outputs) in examples(windows) {
            for outputs in outputs.chunks(TILE) {
                let outputs = Vec::from_iter(outputs.iter().flatten().copied());
                inputs
                    .chunks(tile_inputs)
                    .for_each(|inputs| self.step(predictor, inputs, &outputs));
            }
        }
    }

    fn step(&mut self, predictor: Predictor, inputs: &[usize], outputs: &[(usize, f64)]) {
        let before = self.clone();
        for (at, (x, rows)) in before.predictors(predictor, inputs).into_iter().enumerate() {
            // An input that comes twice has moved by the time that the outputs take its second
            // step.
            let moved = if predictor == Predictor::EachWord { &self.0[inputs[at]] } else { &x };
            let moved = moved.clone();
            for (lane, &(output, label)) in outputs.iter().enumerate() {
                let step = RATE * (label - logistic(dot(&x, &before.0[output])));
                rows.iter().for_each(|&row| add(&mut self.0[row], step, &before.0[output]));
                if !outputs[..lane].contains(&(output, label)) {
                    add(&mut self.0[output], step, &moved);
                }
            }
        }
    }
}

fn made_up(seed: u64, words: u32, dim: usize, reach: u32, negatives: usize) -> (Plain, Windows) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let size = 1.5 / (dim as f32).powf(0.25);
    let mut row = |_| (0..dim).map(|_| rng.random_range(-size..size).into()).collect();
    let plain = Plain((0..2 * words).map(&mut row).collect());
    let mut windows = Windows::default();
    windows.text = (0..20).map(|_| rng.random_range(0..words)).collect();
    for _ in 0..rng.random_range(1..5) {
        let (centre, reach): (u32, u32) = (rng.random_range(0..20), rng.random_range(1..=reach));
        let (start, end) = (centre.saturating_sub(reach), 20.min(centre + reach + 1));
        windows.windows.push(Window { start, centre, end });
        windows.negatives.extend((0..negatives).map(|_| rng.random_range(0..words)));
    }
    (plain, windows)
}

fn packed(plain: &Plain) -> WordVectors {
    let mut vectors = WordVectors::zeroed(plain.0.len() / 2, plain.0[0].len()).unwrap();
    let stride = vectors.stride();
    for (row, values) in vectors.values_mut().chunks_mut(stride).zip(&plain.0) {
        row.iter_mut().zip(values).for_each(|(to, &value)| *to = value as f32);
    }
    vectors
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn steps_and_losses_agree_with_plain_arithmetic(
        seed: u64,
        words in prop_oneof![1..8_u32, Just(200)],
        dim in 1..70_usize,
        reach in 1..9_u32,
        negatives in 1..15_usize,
        predictor in prop_oneof![Just(Predictor::EachWord), Just(Predictor::MeanOfWords)],
    ) {
        let (start, windows) = made_up(seed, words, dim, reach, negatives);
        let mut end = start.clone();
        end.train(predictor, &windows);
        for isa in Isa::available() {
            let mut vectors = packed(&start);
            let loss = vectors.loss(isa, predictor, &windows);
            let expected = start.loss(predictor, &windows);
            let error = (loss - expected).abs() / expected.max(1.0);
            prop_assert!(error < 1e-4, "{isa}: {loss}, {expected}");

            vectors.train(isa, predictor, &windows, RATE as f32);
            let stride = vectors.stride();
            for (row, expected) in vectors.values_mut().chunks(stride).zip(&end.0) {
                for (&value, expected) in row.iter().zip(expected) {
                    let error = (f64::from(value) - expected).abs();
                    prop_assert!(error < 3e-3, "{isa}: {value}, {expected}");
                }
                prop_assert!(row[dim..].iter().all(|&padding| padding == 0.0));
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    /// Eight words have as their parts their own rows, and some of the rows of four more.
    #[test]
    fn parts_take_the_whole_step_of_their_mean(
        (seed, dim) in (any::<u64>(), 1..40_usize),
        ngrams in prop::collection::vec(prop::collection::vec(16..24_u32, 0..5), 8),
        predictor in prop_oneof![Just(Predictor::EachWord), Just(Predictor::MeanOfWords)],
    ) {
        let (start, windows, mut parts) = (made_up(seed, 12, dim, 3, 5).0, made_up(seed, 8, dim, 3, 5).1, Parts::default());
        (0..).zip(ngrams).for_each(|(word, ngrams)| parts.push([2 * word].into_iter().chain(ngrams)));
        let mut composed = start.clone();
        for word in 0..8 {
            let rows = Vec::from_iter(parts.of(word).iter().map(|&row| row as usize));
            composed.0[2 * word] = start.predictors(Predictor::MeanOfWords, &rows).remove(0).0;
        }
        let mut trained = composed.clone();
        trained.train(predictor, &windows);
        let mut end = start.clone();
        for word in 0..8 {
            end.0[2 * word + 1].clone_from(&trained.0[2 * word + 1]);
            for &row in parts.of(word) {
                add(&mut end.0[row as usize], 1.0, &trained.0[2 * word]);
                add(&mut end.0[row as usize], -1.0, &composed.0[2 * word]);
            }
        }
        for isa in Isa::available() {
            let (mut vectors, expected) = (packed(&start), composed.loss(predictor, &windows));
            prop_assert!((vectors.loss_of_parts(isa, predictor, &windows, &parts) - expected).abs() < 1e-4 * expected.max(1.0));
            vectors.train_parts(isa, predictor, &windows, RATE as f32, &parts);
            let stride = vectors.stride();
            for (row, expected) in vectors.values_mut().chunks(stride).zip(&end.0) {
                prop_assert!(row.iter().zip(expected).all(|(&value, expected)| (f64::from(value) - expected).abs() < 1e-2));
            }
        }
    }
}

#[test]
fn the_logistic_function_is_as_exact_as_promised() {
    let mut windows = Windows::default();
    (windows.text, windows.windows) = (vec![0, 1], vec![Window { start: 0, centre: 1, end: 2 }]);
    for isa in Isa::available() {
        for score in (-300..=300).map(|tenths| f64::from(tenths) / 10.0) {
            let mut vectors = packed(&Plain(vec![vec![score], vec![0.0], vec![0.0], vec![1.0]]));
            vectors.train(isa, Predictor::EachWord, &windows, 1.0);
            let step = f64::from(vectors.values_mut()[0]) - score;
            assert!((step - (1.0 - logistic(score))).abs() < 7e-4, "{isa} at {score}: {step}");
        }
    }
}

#[test]
#[should_panic = "there is no such word"]
fn a_word_outside_the_vectors_is_refused() {
    let (plain, mut windows) = made_up(1, 5, 8, 2, 3);
    windows.negatives[1] = 5;
    packed(&plain).train(Isa::from_env().unwrap(), Predictor::EachWord, &windows, 0.1);
}
