//! A rough picture of how the loss curves around a row, which tells when a sum would overshoot.
//!
//! Every step pushes an input along the direction that all outputs share, and an output along that
//! of the inputs. So the loss is far steeper there than anywhere else. How steep goes with the
//! square of those vectors' length: at the start it is flat, and later a few steps reach its floor.

use super::rule::{Slope, dot};
use super::schedule::Schedule;
use super::{LANES, TILE_ROWS};
use crate::learning::{Model, Rows};
use crate::{Mode, Options, Plan};

/// The mean of so many words' vectors is near enough to that of the text.
const SAMPLE_WORDS: usize = 128;

/// The logistic function's slope, times about a quarter of a vector's squared length, which is what lies
/// along the shared direction. CBOW does best with the greatest slope, and skip-gram with a third of that.
fn curvature_of_a_pair(mode: Mode) -> f32 {
    0.25 * if mode == Mode::Cbow { 0.25 } else { 0.085 }
}

pub(super) struct Curvature {
    /// Spread evenly over the text, so a frequent word may be here twice.
    sample: Vec<usize>,
    /// For each tile, the pairs that one learner trains a row in, from one merge to the next.
    pairs: Vec<f32>,
    /// For an input row, and for an output row.
    sides: [Side; 2],
    of_a_pair: f32,
    /// From it on, every row is an input.
    first_ngram_tile: usize,
}

#[derive(Clone)]
struct Side {
    axis: Vec<f32>,
    /// The share of the way to the floor that one pair's step goes.
    reach: f32,
}

impl Curvature {
    /// From the occurrences `of_rows` in an epoch.
    pub(super) fn new(
        (rows, of_rows): (&Rows, &[f64]),
        schedule: &Schedule,
        options: &Options,
        plan: &Plan,
    ) -> Self {
        let kept_counts = of_rows.iter().step_by(2).take(rows.words);
        let spacing = kept_counts.clone().sum::<f64>() / SAMPLE_WORDS as f64;
        let (mut sample, mut passed) = (Vec::new(), spacing / 2.0);
        for (word, count) in kept_counts.enumerate() {
            passed += count;
            sample.resize((passed / spacing) as usize, word);
        }

        let pairs = of_rows.iter().step_by(TILE_ROWS).enumerate().map(|(tile, count)| {
            let epochs = schedule.period(tile) as f64 / plan.rounds_an_epoch;
            ((count * epochs / plan.trainers as f64).max(1.0) * options.pairs_an_occurrence())
                as f32
        });
        let side = Side {
            axis: vec![0.0; usize::from(options.dim.get()).next_multiple_of(LANES)],
            reach: 0.0,
        };
        Self {
            sample,
            pairs: pairs.collect(),
            sides: [side.clone(), side],
            of_a_pair: curvature_of_a_pair(options.mode),
            first_ngram_tile: rows.first_ngram() / TILE_ROWS,
        }
    }

    pub(super) fn update(&mut self, model: &mut Model, rows: &Rows, rate: f32) {
        for (Side { axis, reach }, other_side) in self.sides.iter_mut().zip([1, 0]) {
            let mut squares = 0.0;
            axis.fill(0.0);
            for &word in &self.sample {
                let row = &if other_side == 0 {
                    model.input(rows, word)
                } else {
                    model.row(2 * word + 1).to_vec()
                };
                axis.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
                squares += row.iter().map(|value| value * value).sum::<f32>();
            }
            *reach = rate * self.of_a_pair * squares / self.sample.len() as f32;
            let square = dot(axis, axis);
            let factor = if square.is_normal() { square.sqrt().recip() } else { 0.0 };
            axis.iter_mut().for_each(|value| *value *= factor);
        }
    }

    pub(super) fn slope(&self, tile: usize, row: usize) -> Slope<'_> {
        let Side { axis, reach } =
            &self.sides[if tile < self.first_ngram_tile { row % 2 } else { 0 }];
        Slope { axis, descended: (reach * self.pairs[tile]).min(1.0) }
    }
}
