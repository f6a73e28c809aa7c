//! What rank 0 tells its caller, during a run and after it.

use serde::Serialize;

use crate::{Plan, Vectors};

/// News from a run, on rank 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The words have been counted.
    Planned(&'a Plan),
    /// A round has ended.
    Round(&'a Progress),
}

/// Where a run stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The rounds that have ended.
    pub rounds: u64,
    /// From 0 to 1, of all epochs.
    pub fraction_done: f64,
    /// The words read in training, before any was dropped.
    pub words: u64,
    /// Since the first round began.
    pub seconds: f64,
    /// As in [`Summary::validation_loss`].
    pub loss: Option<f64>,
}

/// A run's result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The input vectors, most frequent word first.
    pub vectors: Vectors,
    /// How the run went.
    pub summary: Summary,
}

/// How a run went. The losses are `None` if no window was found to measure them on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of words that have a vector.
    pub vocabulary: usize,
    /// The number of words in the files.
    pub corpus_words: u64,
    /// The number of ranks that learned.
    pub learners: usize,
    /// The batches that a learner trained in a round.
    pub round_batches: u64,
    /// The number of rounds.
    pub rounds: u64,
    /// The words read in training, before any was dropped.
    pub words: u64,
    /// The windows trained.
    pub windows: u64,
    /// The time of the rounds, which leaves out counting the words.
    pub seconds: f64,
    /// `words` over `seconds`.
    pub words_per_s: f64,
    /// The final model's loss, in nats for a word and its negatives.
    pub validation_loss: Option<f64>,
    /// The loss after the first round.
    pub first_loss: Option<f64>,
    /// The lowest loss after any round.
    pub best_loss: Option<f64>,
    /// From the first loss to the best, over `rounds`.
    pub loss_gain_per_round: Option<f64>,
    /// From the first loss to the best, over `seconds`.
    pub loss_gain_per_s: Option<f64>,
    /// Whether the final loss meets the target, if one was set.
    pub reached_target: bool,
    /// What all learners sent for merging.
    pub merge_bytes: u64,
}
