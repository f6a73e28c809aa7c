//! Which tiles of words are merged after which round.
//!
//! The copies of a word's rows drift apart as it occurs, and every merge of them costs the same.
//! For a given traffic, the drift is least if merges go with the square root of the occurrences.

use super::TILE_WORDS;
use crate::{Merge, Plan};

/// Two learners merge a word with so many occurrences once an epoch. No word is merged less often.
const RAREST_OCCURRENCES: f64 = 10.0;
/// A merge that goes on meanwhile takes two rounds. It must end before its tiles' next merge
/// starts, and its delay should be small beside their period.
const LEAST_PERIOD_MEANWHILE: u64 = 4;

pub(super) struct Schedule {
    /// For each tile, the rounds from one merge to the next.
    periods: Vec<u64>,
    rounds: u64,
}

impl Schedule {
    pub(super) fn new(kept_counts: &[f64], merge: Merge, plan: &Plan) -> Self {
        let period = |occurrences: &f64| {
            let merges_an_epoch = (occurrences / RAREST_OCCURRENCES).sqrt() * plan.haste();
            match merge {
                Merge::Adasum => {
                    (plan.rounds_an_epoch / merges_an_epoch.max(1.0)).round().max(1.0) as u64
                }
                Merge::Mean => 1,
            }
        };
        Self { periods: kept_counts.iter().step_by(TILE_WORDS).map(period).collect(), rounds: 0 }
    }

    pub(super) fn period(&self, tile: usize) -> u64 {
        self.periods[tile]
    }

    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.periods.len()).collect()
    }

    /// The tiles to merge at once after the next round, and those to merge meanwhile.
    pub(super) fn next_round(&mut self) -> (Vec<usize>, Vec<usize>) {
        self.rounds += 1;
        // Tiles of one period take turns, so that every round has about the same traffic.
        let is_due = |&tile: &usize| (self.rounds + tile as u64).is_multiple_of(self.periods[tile]);
        let due = (0..self.periods.len()).filter(is_due);
        due.partition(|&tile| self.periods[tile] < LEAST_PERIOD_MEANWHILE)
    }
}
