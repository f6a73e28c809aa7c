//! Keeps what an earlier run has learned, while this one trains on other text.
//!
//! The earlier text cannot be trained again, but what it would do is known: it would draw each row back,
//! the harder the more often it had the row's word. So a word ends between its old and its new meaning,
//! by its counts in both texts.

use foldhash::HashMap;

use super::{Model, Rows};
use crate::init::{Init, Lineage};
use crate::vocabulary::{Vocabulary, kept_counts};
use crate::{Options, Plan};

/// In a whole run.
const PULLS: f64 = 64.0;
/// How far one pair's step takes a row towards where its text wants it, at a rate of 1.
const STIFFNESS: f64 = 0.05;

pub(crate) struct Anchor {
    /// In both texts, to draw negatives by. A short text's own would be its new words' very neighbours.
    pub counts: Vec<u64>,
    values: Vec<f32>,
    ties: Vec<Tie>,
    stiffness: f64,
    /// The words that had been trained at the last pull.
    pulled: Option<u64>,
}

struct Tie {
    row: usize,
    /// Among the `values`.
    old_row: usize,
    /// Its occurrences in an epoch of each text.
    old: f32,
    new: f32,
}

impl Anchor {
    pub fn new(
        init: Init,
        lineage: &Lineage,
        vocabulary: &Vocabulary,
        rows: &Rows,
        options: &Options,
    ) -> Self {
        let [old, new] = [&lineage.counts, vocabulary.counts()]
            .map(|counts| rows.occurrences(kept_counts(counts, options.sample)));
        let sides = 0..1 + usize::from(init.has_outputs);
        let words =
            lineage.indices.iter().enumerate().filter_map(|(word, old)| Some((word, (*old)?)));
        let of_words = words.flat_map(|(word, old)| {
            sides.clone().map(move |side| (2 * word + side, 2 * old + side))
        });
        let places = HashMap::from_iter(init.buckets.iter().zip(2 * init.vocabulary.len()..));
        let of_ngrams = (rows.first_ngram()..)
            .zip(&rows.buckets)
            .filter_map(|(row, bucket)| Some((row, *places.get(bucket)?)));
        let tie = |(row, old_row): (usize, usize)| Tie {
            row,
            old_row,
            old: old[row] as f32,
            new: new[row] as f32,
        };
        let ties = of_words.chain(of_ngrams).map(tie).collect();
        let stiffness = STIFFNESS * options.pairs_an_occurrence() * f64::from(options.epochs.get());
        let counts = vocabulary
            .counts()
            .iter()
            .zip(&lineage.counts)
            .map(|(new, old)| new.saturating_add(*old))
            .collect();
        Self { counts, values: init.values, ties, stiffness, pulled: None }
    }

    /// Gives the old rows their old values.
    pub fn place(&self, model: &mut Model) {
        let dim = model.dim;
        for Tie { row, old_row, .. } in &self.ties {
            model.row(*row).copy_from_slice(&self.values[old_row * dim..][..dim]);
        }
    }

    /// Makes up for the time since the last pull, if one is due or `must` be made now. The learners' `base` is
    /// what moves, and the `model` with it, so that they all stay in step.
    pub fn pull(
        &mut self,
        model: &mut Model,
        mut base: Option<&mut Model>,
        plan: &Plan,
        words: u64,
        must: bool,
    ) {
        let before = *self.pulled.get_or_insert(words);
        let share = plan.fraction_done(words) - plan.fraction_done(before);
        if share * PULLS < 1.0 && !must {
            return;
        }
        self.pulled = Some(words);
        let exposure = (self.stiffness * share) as f32 * plan.rate_after(before.midpoint(words));
        let dim = model.dim;
        let mut shift = vec![0.0; dim];
        // Any output may have been a negative.
        for &Tie { row, old_row, old, new } in
            self.ties.iter().filter(|tie| tie.new > 0.0 || tie.row % 2 == 1)
        {
            // An implicit step, so a row that the new text has drawn all the way ends at the weighted mean.
            let back = exposure * old / (1.0 + exposure * (old + new));
            let merged = base.as_deref_mut().unwrap_or(model).row(row);
            for ((shift, value), old) in
                shift.iter_mut().zip(merged).zip(&self.values[old_row * dim..])
            {
                *shift = back * (old - *value);
                *value += *shift;
            }
            if base.is_some() {
                model.row(row).iter_mut().zip(&shift).for_each(|(value, shift)| *value += shift);
            }
        }
    }
}
