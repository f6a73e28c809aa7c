//! What can be wrong with a model.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a model cannot be opened or traced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read, is damaged, or does not take the given inputs.
    #[error("{}: {problem}", path.display())]
    File {
        /// The model's.
        path: PathBuf,
        /// What is wrong.
        problem: String,
    },
    /// It has operators that cannot be run.
    #[error("{}: unsupported operator(s): {}", path.display(), names.join(", "))]
    UnknownOperators {
        /// The model's.
        path: PathBuf,
        /// All of them, in alphabetical order.
        names: Vec<String>,
    },
    /// It could not be found or downloaded.
    #[error(transparent)]
    Hub(#[from] hub::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}

/// A problem within a model, which is yet to get the names of its file and its node.
pub(crate) type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Returns such a problem unless the condition holds.
macro_rules! require {
    ($holds:expr, $($problem:tt)+) => {
        if !$holds {
            return Err(format!($($problem)+).into());
        }
    };
}
pub(crate) use require;
