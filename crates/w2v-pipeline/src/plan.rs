//! What is settled before the first round.

use cpu_kernels::Isa;

use crate::held_out::{Spacing, Validation};
use crate::layout::Roles;
use crate::vocabulary::Census;
use crate::{Options, Role, RoundEnd};

/// With one or two learners.
const FEWEST_ROUNDS_AN_EPOCH: f64 = 20.0;
/// In a long text, a round is at most so many times the vocabulary: enough to pay for its merge.
const ROUND_VOCABULARIES: f64 = 4.0;
/// But each learner may train so many words, which pays for the messages of a small vocabulary.
const SHORT_ROUND_WORDS: f64 = 65_536.0;

/// The learning rate ends at this share of the first one, as in word2vec.
const LAST_RATE: f64 = 1e-4;

/// What is settled once the words have been counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The number of words in the files.
    pub corpus_words: u64,
    /// How many of them were not UTF-8, and were read as Windows-1252.
    pub words_not_utf8: u64,
    /// The lines of JSON and the rows of tables that were damaged, or had no text in their field.
    pub skipped_lines: u64,
    /// The number of words that get a vector.
    pub vocabulary: usize,
    /// The number of ranks that learn.
    pub learners: usize,
    /// How many of them train in a round, while that many have input left.
    pub trainers: usize,
    /// The batches that each of those trains.
    pub round_batches: u64,
    /// The windows that the loss is measured on.
    pub validation_windows: usize,
    /// False if the text is too short to hold any of it out, and those windows are trained too.
    pub validation_is_held_out: bool,
    /// What ends a round.
    pub round_end: RoundEnd,
    /// The pairs of words that are joined.
    pub phrases: usize,
    /// The buckets that the words' n-grams use.
    pub ngrams: usize,
    /// The words of the vocabulary that come from the [`Init`](crate::Init).
    pub earlier_words: usize,
    pub(crate) isa: Isa,
    pub(crate) assigned: Roles,
    pub(crate) rounds_an_epoch: f64,
    /// Over all epochs, after subsampling.
    expected_words: f64,
    first_rate: f32,
}

impl Plan {
    pub(crate) fn new(
        options: &Options,
        assigned: Roles,
        census: &Census,
        validation: &Validation,
        skipped_lines: u64,
        isa: Isa,
    ) -> Self {
        let learners = assigned.learners().len();
        let trainers = ((options.learner_fraction * learners as f64).round() as usize).max(1);
        let epoch_words = census.vocabulary.kept_counts(options.sample).sum::<f64>()
            * Spacing::for_text_of(census.words).share_trained();
        let words_a_batch_each = trainers as f64 * f64::from(options.batch_size.get());
        let long_round = (ROUND_VOCABULARIES
            * census.vocabulary.counts().partition_point(|&count| count > 0) as f64)
            .max(SHORT_ROUND_WORDS * trainers as f64);
        let round_words = long_round.min(epoch_words / FEWEST_ROUNDS_AN_EPOCH / haste(learners));
        let suited = (round_words / words_a_batch_each).ceil().max(1.0) as u64;
        let round_batches = options.round_batches.map_or(suited, u64::from);
        Self {
            corpus_words: census.words,
            words_not_utf8: census.not_utf8,
            vocabulary: census.vocabulary.len(),
            skipped_lines,
            round_end: RoundEnd::Batches,
            phrases: 0,
            ngrams: 0,
            earlier_words: 0,
            isa,
            learners,
            trainers,
            round_batches,
            validation_windows: validation.windows(),
            validation_is_held_out: validation.is_held_out,
            assigned,
            rounds_an_epoch: epoch_words / (round_batches as f64 * words_a_batch_each),
            expected_words: epoch_words * f64::from(options.epochs.get()),
            first_rate: options.first_rate(),
        }
    }

    /// Each rank's role.
    pub fn roles(&self) -> &[Role] {
        &self.assigned.0
    }

    pub(crate) fn haste(&self) -> f64 {
        haste(self.learners)
    }

    pub(crate) fn rate_after(&self, words_trained: u64) -> f32 {
        self.first_rate * (1.0 - self.fraction_done(words_trained)).max(LAST_RATE) as f32
    }

    pub(crate) fn fraction_done(&self, words_trained: u64) -> f64 {
        (words_trained as f64 / self.expected_words).min(1.0)
    }
}

/// How many times as often as two learners these must merge, to keep the quality. It is capped,
/// because a merge costs each of them no less when they are many.
fn haste(learners: usize) -> f64 {
    ((learners - 1).clamp(1, 16) as f64).sqrt()
}
