//! What can go wrong with a model or a request.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use comm::Rank;

/// Why a model cannot be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read, is damaged, or contradicts another.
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
    /// Every group of ranks needs a layer.
    #[error("{ranks} ranks are too many for a model of {layers} layers")]
    TooManyRanks {
        /// The number of ranks.
        ranks: usize,
        /// The number of layers.
        layers: usize,
    },
    /// The weights and the cache of one sequence need more memory than the ranks have.
    #[error(
        "the model does not fit: its weights and a cache for {context} tokens take {}, \
         and the ranks have {} for them; {}",
        size(*needed), size(*available), advice(*ranks, *largest)
    )]
    #[non_exhaustive]
    DoesNotFit {
        /// In bytes.
        needed: u64,
        /// The context that this is for.
        context: usize,
        /// The bytes of all ranks together.
        available: u64,
        /// The most bytes that one has.
        largest: u64,
        /// How many ranks would do, if each had that to itself.
        ranks: Option<usize>,
    },
    /// A text is too short to be scored.
    #[error("the text has {tokens} token(s), and one window takes {context}")]
    TextTooShort {
        /// The text's length.
        tokens: usize,
        /// The window's.
        context: usize,
    },
    /// Two ranks were given different models or options.
    #[error("{rank} and rank 0 have different {what}")]
    RanksDiffer {
        /// The first rank that differs.
        rank: Rank,
        /// What differs.
        what: String,
    },
    /// A line of [`Prompts`](crate::Prompts) holds none.
    #[error("{0}")]
    BadPrompt(String),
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
    /// The prompt is so far from fitting that its tokens were not counted to its end.
    #[error(
        "the prompt has {bytes} bytes, and far more tokens than the {context} that the context holds"
    )]
    PromptFarTooLong {
        /// The prompt's length.
        bytes: usize,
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
    /// A [`Grammar`](crate::Grammar) is faulty, or takes more work than its limits allow.
    #[error("{0}")]
    Grammar(String),
    /// See [`Generator::stopping_on`](crate::Generator::stopping_on).
    #[error("the answer was interrupted")]
    Interrupted,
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
    Graph(graph::Error),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

fn size(bytes: u64) -> String {
    match bytes as f64 {
        bytes @ 1e9.. => format!("{:.1} GB", bytes / 1e9),
        bytes => format!("{:.1} MB", bytes / 1e6),
    }
}

fn advice(ranks: Option<usize>, memory: u64) -> String {
    match ranks {
        Some(ranks) => format!("{ranks} ranks would do, each with {} of its own", size(memory)),
        None => {
            "no number of such ranks would do: rank 0 needs room for the output and a layer".into()
        }
    }
}

/// A failure to read or hold the weights is the model's, wherever it shows.
impl From<graph::Error> for Error {
    fn from(error: graph::Error) -> Self {
        match error {
            graph::Error::Parameter(cause) => match cause.downcast() {
                Ok(own) => *own,
                Err(cause) => Self::Graph(graph::Error::Parameter(cause)),
            },
            graph::Error::NoRoomFor(what) => Self::OutOfMemory(what),
            other => Self::Graph(other),
        }
    }
}

impl From<pretrained::Error> for Error {
    fn from(error: pretrained::Error) -> Self {
        match error {
            pretrained::Error::File { path, problem } => Self::File { path, problem },
            pretrained::Error::Hub(error) => Self::Hub(error),
            other => Self::file("the model".as_ref(), other),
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
