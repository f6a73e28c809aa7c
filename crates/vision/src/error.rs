//! What ends a job, and what is wrong with a single image.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use comm::Rank;

/// Why a model cannot be loaded, or a job cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of the model's files, or a file of labels, cannot be used.
    #[error(transparent)]
    File(#[from] pretrained::Error),
    /// The model is of a kind that cannot be run.
    #[error("{model}: unsupported {what}")]
    Unsupported {
        /// The model's name or folder.
        model: String,
        /// What is not supported, and what is.
        what: String,
    },
    /// The model's layers do not fit each other, or its input.
    #[error("{model}: the layer {layer} does not fit: {error}")]
    Misfit {
        /// The model's name or folder.
        model: String,
        /// The layer's name in the model's file.
        layer: String,
        /// What does not fit.
        error: Box<conv::Error>,
    },
    /// Two ranks were given different models or options.
    #[error("{0} and rank 0 have different models or options")]
    RanksDiffer(Rank),
    /// A file or folder that rank 0 sees is missing on this rank's host.
    #[error("{}: rank 0 has this path, but this host does not: {error}", path.display())]
    NotShared {
        /// The path, as it was given.
        path: PathBuf,
        /// The system's error.
        error: io::Error,
    },
    /// An ONNX file cannot be used.
    #[error(transparent)]
    Onnx(#[from] onnx::Error),
    /// Images cannot be prepared as the model or the caller says.
    #[error("{0}")]
    Preparation(String),
    /// The model's operations cannot be traced or run.
    #[error(transparent)]
    Arrays(arrays::Error),
    /// The journal cannot be used.
    #[error(transparent)]
    Journal(#[from] journal::JournalError),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A device failed.
    #[error(transparent)]
    Conv(#[from] conv::Error),
    /// The model's graph could not be built or run.
    #[error(transparent)]
    Graph(graph::Error),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

impl From<graph::Error> for Error {
    fn from(error: graph::Error) -> Self {
        match error {
            graph::Error::Conv(error) => Self::Conv(error),
            other => Self::Graph(other),
        }
    }
}

impl From<arrays::Error> for Error {
    fn from(error: arrays::Error) -> Self {
        match error {
            arrays::Error::Graph(error) => error.into(),
            other => Self::Arrays(other),
        }
    }
}

impl From<hub::Error> for Error {
    fn from(error: hub::Error) -> Self {
        Self::File(error.into())
    }
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        pretrained::Error::file(path, problem).into()
    }
}

/// Why one image has no result. The text does not name the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImageError(pub(crate) String);

impl ImageError {
    pub(crate) fn new(problem: impl Display) -> Self {
        Self(problem.to_string())
    }
}
