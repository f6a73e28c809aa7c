//! Why training or reading failed.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use comm::Rank;

/// Why training or reading failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read, or does not hold what it should.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A field of [`Options`](crate::Options) is out of its range.
    #[error("{name} must be {range}")]
    OutOfRange {
        /// The field.
        name: &'static str,
        /// The values that it takes.
        range: &'static str,
    },
    /// A rank was given other options than rank 0, or another number of files.
    #[error("{0} and rank 0 were given different options or files")]
    OptionsDiffer(Rank),
    /// The staged layout has more roles than there are ranks.
    #[error(
        "{files} file(s) in the staged layout need at least {needed} ranks (a tokenizer, a \
         filterer, a batcher and a learner for each, a dispatcher, and one for any dashboard), \
         but there are {ranks}"
    )]
    TooFewRanks {
        /// The number of files.
        files: usize,
        /// The fewest ranks that would do.
        needed: usize,
        /// The number of ranks.
        ranks: usize,
    },
    /// The files hold no word at all.
    #[error("the vocabulary is empty: the text holds no words")]
    NoWords,
    /// Every word is rarer than [`Options::min_count`](crate::Options::min_count).
    #[error("the vocabulary is empty: none of the text's {words} words occurs {min_count} times")]
    EmptyVocabulary {
        /// The number of words in the text.
        words: u64,
        /// The least count asked for.
        min_count: u64,
    },
    /// More words reach [`Options::min_count`](crate::Options::min_count) than ids can tell apart.
    #[error("the vocabulary would have over 2³¹ words")]
    VocabularyTooLarge,
    /// The checkpoint belongs to another text, or to other settings.
    #[error("{0}")]
    CannotResume(String),
    /// The [`Init`](crate::Init) does not fit the options.
    #[error("{0}")]
    CannotInit(String),
    /// The dashboard's port cannot be opened.
    #[error("cannot serve on 127.0.0.1:{port}: {error}")]
    Dashboard {
        /// The port.
        port: u16,
        /// The system's error.
        error: io::Error,
    },
    /// The model does not fit.
    #[error("there is no memory for {words} words of {dim} dimensions")]
    OutOfMemory {
        /// The size of the vocabulary.
        words: usize,
        /// The length of a vector.
        dim: usize,
    },
    /// The ranks of some host lack the memory for their models. Every rank gets this.
    #[error("{words} words of {dim} dimensions do not fit: {shortfall}")]
    #[non_exhaustive]
    DoesNotFit {
        /// The size of the vocabulary.
        words: usize,
        /// The length of a vector.
        dim: usize,
        /// By how much.
        shortfall: comm::Shortfall,
    },
    /// The loss or a weight is infinite, or not a number.
    #[error("training diverged: after round {round}, {what} is no longer finite")]
    Diverged {
        /// Counted from 1.
        round: u64,
        /// "the loss" or "a weight".
        what: &'static str,
    },
    /// `CONVOY_ISA` names no instruction set of this processor.
    #[error(transparent)]
    Isa(#[from] cpu_kernels::IsaError),
    /// A message failed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

impl Error {
    pub(crate) fn temporary(error: io::Error) -> Self {
        let cause =
            format!("cannot keep a temporary file here: {error} (TMPDIR names another folder)");
        Self::file(&std::env::temp_dir(), cause)
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
