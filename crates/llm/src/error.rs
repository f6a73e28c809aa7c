//! What can go wrong with a model or a request.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use comm::Rank;

/// Why a model cannot be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of the model's files cannot be read, is damaged, or contradicts another.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The model is of a kind that cannot be run.
    #[error("{model}: unsupported {what}")]
    Unsupported {
        /// The model's name or folder.
        model: String,
        /// What is not supported, and what is.
        what: String,
    },
    /// An option is out of range, or does not suit the model.
    #[error("{name}: {problem}")]
    Option {
        /// The field of the options.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// Every rank needs a layer.
    #[error("{ranks} ranks are too many for a model of {layers} layers")]
    TooManyRanks {
        /// The number of ranks.
        ranks: usize,
        /// The number of layers.
        layers: usize,
    },
    /// Two ranks were given different models or options.
    #[error("{rank} and rank 0 have different {what}")]
    RanksDiffer {
        /// The first rank that differs.
        rank: Rank,
        /// What differs.
        what: String,
    },
    /// The model needs a token to start from.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// The prompt does not fit the context.
    #[error("the prompt has {tokens} tokens, but the context holds only {context}")]
    PromptTooLong {
        /// The prompt's length.
        tokens: usize,
        /// The context's length.
        context: usize,
    },
    /// A token is outside the model's vocabulary.
    #[error("token {token} is outside the model's vocabulary of {vocabulary}")]
    UnknownToken {
        /// The token's id.
        token: u32,
        /// The size of the vocabulary.
        vocabulary: usize,
    },
    /// The model's arithmetic overflowed.
    #[error("the model's output is not finite: its weights are probably damaged")]
    NotFinite,
    /// The system refused memory.
    #[error("not enough memory for {0}")]
    OutOfMemory(&'static str),
    /// A file could not be found or downloaded.
    #[error(transparent)]
    Hub(#[from] hub::Error),
    /// `CONVOY_ISA` names no instruction set of this processor.
    #[error(transparent)]
    Isa(#[from] cpu_kernels::IsaError),
    /// The graph could not be built or run.
    #[error(transparent)]
    Graph(#[from] graph::Error),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

impl From<pretrained::Error> for Error {
    fn from(error: pretrained::Error) -> Self {
        match error {
            pretrained::Error::File { path, problem } => Self::File { path, problem },
            pretrained::Error::Hub(error) => Self::Hub(error),
        }
    }
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn option(name: &'static str, problem: impl Display) -> Self {
        Self::Option { name, problem: problem.to_string() }
    }
}
