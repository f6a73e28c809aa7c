//! Why a file cannot be had.

use std::io;
use std::path::{Path, PathBuf};

const WHILE_OFFLINE: &str = " in the cache, and HF_HUB_OFFLINE is set";

/// Why a model or one of its files cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model is neither on disk nor a name that could be on the hub.
    #[error("{0}: no such file or folder (a Hugging Face name has the form owner/name)")]
    NoSuchModel(PathBuf),
    /// The hub does not show the model.
    #[error(
        "{name}: no such folder, and the hub refuses that name (HTTP {status}); \
         check the spelling, or set HF_TOKEN for a gated model"
    )]
    Refused {
        /// The name asked for.
        name: String,
        /// The hub's answer.
        status: u16,
    },
    /// The model lacks a file that is needed.
    #[error("{model} has no {file}{}", if *.offline { WHILE_OFFLINE } else { "" })]
    NoSuchFile {
        /// The folder or the name.
        model: String,
        /// The file's name in the model.
        file: String,
        /// Whether the hub could not be asked.
        offline: bool,
    },
    /// The hub could not be reached, or sent something wrong.
    #[error("cannot download {url}: {problem} (HF_HUB_OFFLINE=1 uses the cache alone)")]
    Download {
        /// The file's address.
        url: String,
        /// What went wrong.
        problem: String,
    },
    /// A file is only in a later commit of the model, in which one that was read before differs.
    #[error("{0} has changed on the hub, and the cache now follows it: run this again")]
    Changed(String),
    /// The cache could not be read or written.
    #[error("{}: {error}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        error: io::Error,
    },
}

/// For `map_err`: names the path in an I/O error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io { path: path.to_owned(), error }
}
