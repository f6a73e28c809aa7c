//! Why a file cannot be opened.

use std::io;
use std::path::PathBuf;

/// A file, and what is wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
#[non_exhaustive]
pub struct Error {
    /// Of a split model, the part at fault.
    pub path: PathBuf,
    /// What is wrong.
    pub problem: Problem,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not begin as GGUF does.
    #[error("this is not a GGUF file")]
    NotGguf,
    /// It has this version, or is big-endian if the number is vast.
    #[error("{}", describe_version(*.0))]
    Version(u32),
    /// It is shorter than its header says.
    #[error("the file is cut off or damaged: it has {len} bytes of at least {needed}")]
    CutOff {
        /// Its length.
        len: u64,
        /// The least that it should have.
        needed: u64,
    },
    /// Its header makes no sense.
    #[error("the GGUF header is damaged: {0}")]
    Damaged(String),
    /// It does not fit the other parts of a split model.
    #[error("{0}")]
    Split(String),
}

fn describe_version(version: u32) -> String {
    match version.swap_bytes() {
        1..=3 => "this GGUF file is big-endian, and only little-endian ones can be read".into(),
        _ => format!("this is GGUF version {version}, and only 2 and 3 can be read"),
    }
}
