//! How often guesses have been right lately, by how sure the draft was of them.

pub(super) const CLASSES: usize = 8;

/// What is left of a verdict's weight after each further one.
const MEMORY: f64 = 0.99;
/// A class's prior counts as so many verdicts.
const PRIOR_WEIGHT: f64 = 2.0;
/// Until they have been seen, all classes count as having come up so often.
const PRIOR_FREQUENCY: f64 = 0.25;

pub(super) struct Odds {
    priors: [f64; CLASSES],
    guesses: [f64; CLASSES],
    hits: [f64; CLASSES],
}

impl Odds {
    pub fn new(priors: [f64; CLASSES]) -> Self {
        Self { priors, guesses: [0.0; CLASSES], hits: [0.0; CLASSES] }
    }

    pub fn record(&mut self, class: usize, was_right: bool) {
        self.guesses.iter_mut().chain(&mut self.hits).for_each(|count| *count *= MEMORY);
        self.guesses[class] += 1.0;
        self.hits[class] += f64::from(was_right);
    }

    /// The chance that a guess is right.
    pub fn of(&self, class: usize) -> f64 {
        // A draft that does worse than its priors in some classes is likely to in the others too.
        let expected: f64 =
            self.guesses.iter().zip(self.priors).map(|(count, prior)| count * prior).sum();
        let record = (self.hits.iter().sum::<f64>() + PRIOR_WEIGHT) / (expected + PRIOR_WEIGHT);
        let prior = self.priors[class] * record.min(1.0);
        (self.hits[class] + PRIOR_WEIGHT * prior) / (self.guesses[class] + PRIOR_WEIGHT)
    }

    /// What a function of that chance is expected to be, for a guess that has not been made yet.
    pub fn mean(&self, of_chance: impl Fn(f64) -> f64) -> f64 {
        let frequencies = self.guesses.map(|count| count + PRIOR_FREQUENCY);
        let terms = (0..CLASSES).map(|class| frequencies[class] * of_chance(self.of(class)));
        terms.sum::<f64>() / frequencies.iter().sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::{CLASSES, Odds};

    #[test]
    fn the_odds_follow_the_verdicts_down_and_up_again() {
        let mut odds = Odds::new([0.5; CLASSES]);
        assert_eq!(odds.mean(|chance| chance), 0.5);
        (0..20).for_each(|_| odds.record(1, false));
        assert!(odds.of(1) < 0.03 && odds.of(2) < 0.1 && odds.mean(|chance| chance) < 0.04);
        (0..200).for_each(|at| odds.record(2, at % 4 > 0));
        assert!((odds.of(2) - 0.75).abs() < 0.02 && odds.of(1) < 0.3);
    }
}
