//! What to train, and how.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use cpu_kernels::Predictor;

use crate::{Error, Layout, Subwords};

/// The settings of a run. All ranks must pass the same.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// What predicts a word.
    pub mode: Mode,
    /// The length of a vector.
    pub dim: NonZeroU16,
    /// The most words on each side of a window's centre. Each window draws its own reach, from 1
    /// up.
    pub window: NonZeroU16,
    /// The words drawn at random for each window, to be told from its centre.
    pub negative: NonZeroU16,
    /// Rarer words are dropped.
    pub min_count: u64,
    /// Words that make up more than about this share of the text are thinned out. 0 keeps all.
    pub sample: f64,
    /// Passes over the text.
    pub epochs: NonZeroU32,
    /// The first learning rate, which falls in a line to nearly 0. `None` stands for 0.025 in
    /// skip-gram, and 0.05 in CBOW or with subwords.
    pub learning_rate: Option<f32>,
    /// Fixes every random choice.
    pub seed: u64,
    /// How text is cut into words.
    pub tokenizer: Tokenizer,
    /// Which ranks play which roles.
    pub layout: Layout,
    /// How the learners' changes are combined.
    pub merge: Merge,
    /// The share of the learners that train in a round. At least one does.
    pub learner_fraction: f64,
    /// The batches that each of them trains. `None` suits the text, the vocabulary and the
    /// learners.
    pub round_batches: Option<NonZeroU64>,
    /// The words in a batch, after subsampling.
    pub batch_size: NonZeroU32,
    /// Training ends early once the loss on held-out windows is this low.
    pub target_loss: Option<f64>,
    /// The files are JSON Lines, CSV or TSV, with their text in the field or the column of this name.
    pub text_field: Option<String>,
    /// Serves a live [`Page`](crate::Page) on this port of 127.0.0.1, or on any free one for 0. In
    /// the staged layout that takes one more rank.
    pub dashboard: Option<u16>,
    /// What ends a round. `None` stands for time where a run cannot be repeated anyway, as on ranks of several
    /// threads, if every rank can read all the text and `round_batches` is `None`.
    pub round_end: Option<RoundEnd>,
    /// Joins the pairs of words that score over this, by gensim's formula. Its default is 10.
    pub phrases: Option<f64>,
    /// Gives words character n-grams, as fastText does.
    pub subwords: Option<Subwords>,
}

/// What ends a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundEnd {
    /// Each learner has trained its batches. All wait for the slowest.
    Batches,
    /// The clock: a fast learner trains more, and takes over text from a slow one.
    Time,
}

/// What predicts a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Each of its neighbours, alone.
    SkipGram,
    /// The mean of its neighbours.
    Cbow,
}

/// How text is cut into words. Under both, every kind of space separates them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tokenizer {
    /// At Unicode's word boundaries, in lower case and NFC, with straight apostrophes.
    Words,
    /// At spaces alone, keeping prepared tokens as they are.
    Whitespace,
}

/// How the learners' changes to one row of the model are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Merge {
    /// Changes in one direction are averaged, and unrelated ones are added.
    Adasum,
    /// The plain average of the round's models. It starves rare words when there are many learners.
    Mean,
}

impl Default for Options {
    fn default() -> Self {
        const {
            Self {
                mode: Mode::SkipGram,
                dim: NonZeroU16::new(100).unwrap(),
                window: NonZeroU16::new(5).unwrap(),
                negative: NonZeroU16::new(5).unwrap(),
                min_count: 5,
                sample: 1e-3,
                epochs: NonZeroU32::new(5).unwrap(),
                learning_rate: None,
                seed: 1,
                tokenizer: Tokenizer::Words,
                layout: Layout::Fused,
                merge: Merge::Adasum,
                learner_fraction: 1.0,
                round_batches: None,
                batch_size: NonZeroU32::new(1024).unwrap(),
                target_loss: None,
                text_field: None,
                dashboard: None,
                round_end: None,
                phrases: None,
                subwords: None,
            }
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let rate = self.first_rate();
        let are_sound = |it: Subwords| {
            (1..=it.longest).contains(&it.shortest)
                && it.longest < 256
                && (1..=1 << 30).contains(&it.buckets)
        };
        let checks = [
            ("sample", "from 0 to 1", (0.0..=1.0).contains(&self.sample)),
            ("learning_rate", "positive", rate.is_finite() && rate > 0.0),
            ("learner_fraction", "from 0 to 1", (0.0..=1.0).contains(&self.learner_fraction)),
            ("batch_size", "at most 2³⁰", self.batch_size.get() <= 1 << 30),
            ("target_loss", "0 or more", self.target_loss.is_none_or(|loss| loss >= 0.0)),
            ("phrases", "0 or more", self.phrases.is_none_or(|threshold| threshold >= 0.0)),
            (
                "subwords",
                "from 1 to 255 characters, the shortest first, in 1 to 2³⁰ buckets",
                self.subwords.is_none_or(are_sound),
            ),
        ];
        match checks.into_iter().find(|(_, _, holds)| !holds) {
            Some((name, range, _)) => Err(Error::OutOfRange { name, range }),
            None => Ok(()),
        }
    }

    pub(crate) fn first_rate(&self) -> f32 {
        self.learning_rate.unwrap_or(match self.mode {
            Mode::SkipGram if self.subwords.is_none() => 0.025,
            _ => 0.05,
        })
    }

    /// Of an input and an output, that a word's row takes a step in each time that it occurs.
    pub(crate) fn pairs_an_occurrence(&self) -> f64 {
        let outputs = f64::from(self.negative.get()) + 1.0;
        match self.mode {
            Mode::SkipGram => outputs * (f64::from(self.window.get()) + 1.0),
            Mode::Cbow => outputs,
        }
    }

    pub(crate) fn predictor(&self) -> Predictor {
        match self.mode {
            Mode::SkipGram => Predictor::EachWord,
            Mode::Cbow => Predictor::MeanOfWords,
        }
    }
}
