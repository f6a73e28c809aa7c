//! Which tiles of words are merged after which round.
//!
//! The copies of a word's rows drift apart as it occurs, and every merge of them costs the same.
//! For a given traffic, the drift is least if merges go with the square root of the occurrences.

use super::TILE_ROWS;
use crate::{Merge, Mode, Options, Plan};

/// Two learners merge a word with so many occurrences once an epoch, at the first learning rate. No word is
/// merged less often.
fn rarest_occurrences(mode: Mode) -> f64 {
    if mode == Mode::Cbow { 10.0 } else { 20.0 }
}

/// A leisurely merge takes two rounds. It must end before its tiles' next merge
/// starts, and its delay should be small beside their period.
const LEAST_LEISURELY_PERIOD: u64 = 4;

pub(super) struct Schedule {
    /// For each tile, the rounds from one merge to the next.
    periods: Vec<u64>,
    /// In rounds, but it runs slower as the learning rate falls.
    clock: f64,
}

impl Schedule {
    /// From the occurrences `of_rows` in an epoch.
    pub(super) fn new(of_rows: &[f64], options: &Options, plan: &Plan) -> Self {
        let period = |occurrences: &f64| {
            let merges_an_epoch =
                (occurrences / rarest_occurrences(options.mode)).sqrt() * plan.haste();
            match options.merge {
                Merge::Adasum => {
                    (plan.rounds_an_epoch / merges_an_epoch.max(1.0)).round().max(1.0) as u64
                }
                Merge::Mean => 1,
            }
        };
        Self { periods: of_rows.iter().step_by(TILE_ROWS).map(period).collect(), clock: 0.0 }
    }

    pub(super) fn period(&self, tile: usize) -> u64 {
        self.periods[tile]
    }

    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.periods.len()).collect()
    }

    /// The tiles to merge promptly after the next round, and those to merge at leisure.
    /// The clock goes on by `pace`, which is at most 1.
    pub(super) fn next_round(&mut self, pace: f64) -> (Vec<usize>, Vec<usize>) {
        let before = self.clock as u64;
        self.clock += pace;
        let now = self.clock as u64;
        // Tiles of one period take turns, so that every round has about the same traffic.
        let is_due = |&tile: &usize| {
            self.periods[tile] == 1
                || now > before && (now + tile as u64).is_multiple_of(self.periods[tile])
        };
        let due = (0..self.periods.len()).filter(is_due);
        due.partition(|&tile| self.periods[tile] < LEAST_LEISURELY_PERIOD)
    }
}
