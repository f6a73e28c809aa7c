//! Why vectors cannot be read or scored.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why vectors cannot be read or scored.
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
    /// The copy that analogies are scored on does not fit.
    #[error("there is no memory for {words} words of {dim} dimensions")]
    OutOfMemory {
        /// The number of vectors.
        words: usize,
        /// The length of each.
        dim: usize,
    },
    /// `CONVOY_ISA` names no instruction set of this processor.
    #[error(transparent)]
    Isa(#[from] cpu_kernels::IsaError),
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
