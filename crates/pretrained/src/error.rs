//! Why a model's file cannot be used.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a model's file cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It cannot be read, or is damaged.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// It could not be found or downloaded.
    #[error(transparent)]
    Hub(#[from] hub::Error),
}

impl Error {
    /// Something is wrong with the file at `path`.
    #[doc(hidden)]
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }
}
