//! What rank 0 tells its caller, during a run and after it.

use std::io::{self, BufWriter, Write};

use comm::Rank;
use serde::{Deserialize, Serialize};

use crate::{Caveat, Checkpoint, Error, Page, Plan, Vectors};

/// A longer run's losses are thinned out, so that a page or a checkpoint stays small.
const MOST_LOSSES: usize = 2048;

/// Follows a run on rank 0, and saves its checkpoints. The learners wait while it is called.
pub trait Observer {
    /// News from the run.
    fn on_event(&mut self, event: Event);

    /// Whether it will want any checkpoint, for which memory must then be left.
    fn saves_checkpoints(&self) -> bool {
        false
    }

    /// Asked after every round. `may_be_last` if the run is about to end.
    fn wants_checkpoint(&mut self, may_be_last: bool) -> bool {
        let _ = may_be_last;
        false
    }

    /// Gets the checkpoint that it wanted. An error ends the run.
    fn save(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let _ = checkpoint;
        Ok(())
    }
}

/// News from a run, on rank 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The files have been opened, and the user should know this.
    Caveat(&'a Caveat),
    /// The words have been counted.
    Planned(&'a Plan),
    /// A round has ended.
    Round(&'a Progress),
    /// The dashboard is open.
    Serving {
        /// The rank on whose host it is.
        rank: Rank,
        /// Its port on 127.0.0.1.
        port: u16,
    },
}

/// Where a run stands. A resumed run counts on from its checkpoint, here and in its [`Summary`].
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
    /// The same, to look at.
    pub page: Page,
    /// How often each of the vectors' words occurs in this run's text.
    pub counts: Vec<u64>,
    /// The whole model, if it has n-grams.
    pub fasttext: Option<word_vectors::FastText>,
}

impl Trained {
    /// Each word, a space and its count, on a line, as word2vec's `-save-vocab` does. `output` needs no buffer.
    pub fn write_counts(&self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::new(output);
        let mut entries = self.vectors.words().iter().zip(&self.counts);
        entries.try_for_each(|(word, count)| writeln!(output, "{word} {count}"))?;
        output.flush()
    }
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

/// The loss after each round, or after evenly spaced ones and the latest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LossHistory {
    points: Vec<(u64, f64)>,
    best: Option<f64>,
}

impl LossHistory {
    pub fn push(&mut self, round: u64, loss: f64) {
        let spacing = (round / MOST_LOSSES as u64 + 1).next_power_of_two();
        let stays = |&(round, _): &(u64, f64)| (round - 1).is_multiple_of(spacing);
        self.points.pop_if(|last| !stays(last));
        if self.points.len() >= MOST_LOSSES {
            self.points.retain(stays);
        }
        self.points.push((round, loss));
        self.best = Some(self.best.map_or(loss, |best| best.min(loss)));
    }

    pub fn points(&self) -> &[(u64, f64)] {
        &self.points
    }

    pub fn first(&self) -> Option<f64> {
        self.points.first().map(|&(_, loss)| loss)
    }

    pub fn best(&self) -> Option<f64> {
        self.best
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_history_keeps_its_ends_and_its_best() {
        let mut history = super::LossHistory::default();
        (1..=99_999_u64).for_each(|round| history.push(round, round.abs_diff(50_002) as f64));
        assert!((1024..=2049).contains(&history.points().len()));
        assert_eq!((history.first(), history.best()), (Some(50_001.0), Some(0.0)));
        assert_eq!(history.points().last(), Some(&(99_999, 49_997.0)));
    }
}
