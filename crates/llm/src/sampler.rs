//! Picks the next token from the logits.

use std::hash::{BuildHasher, RandomState};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{Error, GenerateOptions};

/// A token less likely than the best by a factor of e³⁰ is left out before sorting.
const NEGLIGIBLE: f32 = 30.0;

/// Applies the temperature, then top-k, then top-p, as transformers does.
pub(crate) struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    rng: Xoshiro256PlusPlus,
    /// Each token's id, and its logit or later its weight.
    candidates: Vec<(u32, f32)>,
}

impl Sampler {
    pub(crate) fn new(options: &GenerateOptions) -> Result<Self, Error> {
        let GenerateOptions { temperature, top_k, top_p, seed, .. } = *options;
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::option("temperature", format!("{temperature} is not 0 or more")));
        } else if !(0.0..=1.0).contains(&top_p) {
            return Err(Error::option("top_p", format!("{top_p} is not between 0 and 1")));
        }
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Ok(Self { temperature, top_k, top_p, rng, candidates: Vec::new() })
    }

    pub(crate) fn sample(&mut self, logits: &[f32]) -> Result<u32, Error> {
        let best = largest(logits).ok_or(Error::NotFinite)?;
        let least = best - NEGLIGIBLE * self.temperature;
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.reserve(logits.len());
        candidates.extend((0..).zip(logits.iter().copied()).filter(|&(_, logit)| logit >= least));
        if self.temperature == 0.0 {
            return Ok(candidates[0].0);
        }

        let likelier = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if (1..candidates.len()).contains(&self.top_k) {
            candidates.select_nth_unstable_by(self.top_k, likelier);
            candidates.truncate(self.top_k);
        }
        candidates.sort_unstable_by(likelier);
        for (_, logit) in candidates.iter_mut() {
            *logit = ((*logit - best) / self.temperature).exp();
        }
        let total =
            |some: &[(u32, f32)]| some.iter().map(|&(_, weight)| f64::from(weight)).sum::<f64>();
        candidates.truncate(reach(candidates, f64::from(self.top_p) * total(candidates)) + 1);
        Ok(candidates[reach(candidates, self.rng.random::<f64>() * total(candidates))].0)
    }
}

/// The index at which the weights first add up to `goal`.
fn reach(candidates: &[(u32, f32)], goal: f64) -> usize {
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
        Sampler::new(&GenerateOptions { temperature, top_k, top_p, seed: Some(1), max_tokens: 1 })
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
