//! Draws the next token, after a chain of filters on the candidates.

mod logprobs;
mod penalties;

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use self::logprobs::Logprobs;
pub(crate) use self::penalties::Penalties;
use crate::{Error, GenerateOptions};

/// A token less likely than the best by a factor of e³⁰ is left out before sorting.
const NEGLIGIBLE: f32 = 30.0;

/// A token's id, and its logit. From [`Step::Softmax`] on, its weight.
type Candidate = (u32, f32);

/// Each leaves at least one candidate.
#[derive(Clone, Copy)]
enum Step {
    /// Keeps the likeliest, and of equals the first.
    TopK(usize),
    /// Sorts them, likeliest first, and turns their logits into weights at this temperature.
    Softmax(f32),
    /// Keeps the fewest that hold this share of the weight.
    TopP(f32),
    /// Keeps those that have this share of the likeliest one's weight.
    MinP(f32),
}

impl Step {
    fn apply(self, candidates: &mut Vec<Candidate>) {
        let likelier = |a: &Candidate, b: &Candidate| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        match self {
            Self::TopK(count) if count < candidates.len() => {
                candidates.select_nth_unstable_by(count, likelier);
                candidates.truncate(count);
            }
            Self::TopK(_) => {}
            Self::Softmax(temperature) => {
                candidates.sort_unstable_by(likelier);
                let best = candidates[0].1;
                for (_, logit) in candidates {
                    *logit = ((*logit - best) / temperature).exp();
                }
            }
            Self::TopP(share) => {
                candidates.truncate(reach(candidates, f64::from(share) * total(candidates)) + 1);
            }
            Self::MinP(share) => candidates.retain(|&(_, weight)| weight >= share),
        }
    }
}

/// Applies the temperature, then top-k, then top-p, then min-p, as transformers does. A logit of
/// `f32::MIN` rules its token out.
pub(crate) struct Sampler {
    /// How far below the best logit a candidate may be.
    margin: f32,
    /// Empty for greedy sampling, which takes the first candidate.
    steps: Vec<Step>,
    rng: Xoshiro256PlusPlus,
    candidates: Vec<Candidate>,
}

impl Sampler {
    pub(crate) fn new(options: &GenerateOptions) -> Result<Self, Error> {
        options.check()?;
        let GenerateOptions { temperature, top_k, top_p, min_p, seed, .. } = *options;
        let mut steps = Vec::new();
        if temperature > 0.0 {
            steps.extend((top_k > 0).then_some(Step::TopK(top_k)));
            steps.extend([Step::Softmax(temperature), Step::TopP(top_p)]);
            steps.extend((min_p > 0.0).then_some(Step::MinP(min_p)));
        }
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Ok(Self { margin: NEGLIGIBLE * temperature, steps, rng, candidates: Vec::new() })
    }

    /// How many of the largest logits are enough to decide a token, unless it takes all.
    pub(crate) fn top_k(&self) -> Option<NonZeroUsize> {
        match self.steps.first() {
            None => Some(NonZeroUsize::MIN),
            Some(&Step::TopK(count)) => NonZeroUsize::new(count),
            Some(_) => None,
        }
    }

    pub(crate) fn sample(&mut self, logits: &[f32]) -> Result<u32, Error> {
        let draw = self.rng.random();
        self.pick(logits, draw)
    }

    /// What it would make of these `logits` after so many `more` samples. With the same random number, a
    /// draft model's token is more often the large model's than its likeliest is.
    pub(crate) fn foresee(&mut self, logits: &[f32], more: usize) -> Result<u32, Error> {
        let mut rng = self.rng.clone();
        (0..more).for_each(|_| _ = rng.random::<f64>());
        self.pick(logits, rng.random())
    }

    fn pick(&mut self, logits: &[f32], draw: f64) -> Result<u32, Error> {
        let best = largest(logits).filter(|&best| best > f32::MIN).ok_or(Error::NotFinite)?;
        let least = (best - self.margin).max(f32::MIN.next_up());
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.reserve(logits.len());
        candidates.extend((0..).zip(logits.iter().copied()).filter(|&(_, logit)| logit >= least));
        if self.steps.is_empty() {
            return Ok(candidates[0].0);
        }
        self.steps.iter().for_each(|step| step.apply(candidates));
        Ok(candidates[reach(candidates, draw * total(candidates))].0)
    }
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

/// The index at which the weights first add up to `goal`.
fn reach(candidates: &[Candidate], goal: f64) -> usize {
    let mut sum = 0.0;
    let reached = candidates.iter().position(|&(_, weight)| {
        sum += f64::from(weight);
        sum >= goal
    });
    reached.unwrap_or(candidates.len() - 1)
}

/// `None` unless all are finite.
fn largest(logits: &[f32]) -> Option<f32> {
    let finite = logits.iter().fold(true, |finite, logit| finite & logit.is_finite());
    logits.iter().copied().reduce(f32::max).filter(|_| finite)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

    fn sampler(temperature: f32, top_k: usize, top_p: f32) -> Result<Sampler, Error> {
        let seed = Some(1);
        Sampler::new(&GenerateOptions { temperature, top_k, top_p, seed, ..Default::default() })
    }

    fn assert_frequencies(mut sampler: Sampler, weights: [f32; 4]) {
        let mut counts = [0.0; 4];
        for _ in 0..20_000 {
            counts[sampler.sample(&PROBABILITIES.map(f32::ln)).unwrap() as usize] += 1.0;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let expected = 20_000.0 * weight / weights.iter().sum::<f32>();
            assert!(
                (count - expected).abs() <= 4.0 * expected.sqrt(),
                "{counts:?} for {weights:?}"
            );
        }
    }

    #[test]
    fn tokens_come_as_often_as_the_settings_say() {
        assert_frequencies(sampler(1.0, 0, 1.0).unwrap(), PROBABILITIES);
        assert_frequencies(sampler(0.5, 9, 1.0).unwrap(), PROBABILITIES.map(|p| p * p));
        assert_frequencies(sampler(1.0, 2, 1.0).unwrap(), [0.0, 0.4, 0.0, 0.3]);
        assert_frequencies(sampler(1.0, 0, 0.75).unwrap(), [0.0, 0.4, 0.2, 0.3]);
        assert_frequencies(sampler(1.0, 3, 0.75).unwrap(), [0.0, 0.4, 0.0, 0.3]);
        for (temperature, top_k, top_p) in
            [(0.0, 0, 1.0), (1e-40, 0, 1.0), (1.0, 1, 1.0), (1.0, 0, 0.0)]
        {
            assert_frequencies(sampler(temperature, top_k, top_p).unwrap(), [0.0, 1.0, 0.0, 0.0]);
        }
    }

    #[test]
    fn min_p_goes_by_the_likeliest_token() {
        let (temperature, seed) = (1.0, Some(1));
        let options = GenerateOptions { temperature, min_p: 0.6, seed, ..Default::default() };
        assert_frequencies(Sampler::new(&options).unwrap(), [0.0, 0.4, 0.0, 0.3]);
    }

    #[test]
    fn no_temperature_brings_back_a_token_that_is_ruled_out() {
        let mut sampler = sampler(f32::MAX, 0, 1.0).unwrap();
        assert!((0..99).all(|_| sampler.sample(&[f32::MIN, 0.0, f32::MIN]).unwrap() == 1));
    }

    #[test]
    fn a_foreseen_token_is_the_one_that_comes() {
        let (mut sampler, logits) = (sampler(1.0, 0, 1.0).unwrap(), PROBABILITIES.map(f32::ln));
        let foreseen = Vec::from_iter((0..20).map(|more| sampler.foresee(&logits, more).unwrap()));
        assert_eq!(foreseen, Vec::from_iter((0..20).map(|_| sampler.sample(&logits).unwrap())));
    }

    #[test]
    fn greedy_takes_the_first_of_equals() {
        assert_eq!(sampler(0.0, 0, 1.0).unwrap().sample(&[1.0, 3.0, 3.0]).unwrap(), 1);
    }

    #[test]
    fn bad_settings_and_bad_logits_are_errors() {
        assert!(sampler(-1.0, 0, 1.0).is_err() && sampler(f32::NAN, 0, 1.0).is_err());
        assert!(sampler(1.0, 0, 1.5).is_err() && sampler(1.0, 0, f32::NAN).is_err());
        assert!(sampler(0.0, 0, 1.0).unwrap().sample(&[1.0, f32::NAN]).is_err());
    }
}
