//! A model on disk, in Hugging Face's layout or as GGUF. Nothing here knows an architecture.

mod metadata;
mod source;
mod tensor;
mod unread;

use hub::ModelFiles;

pub(crate) use self::metadata::Metadata;
pub(crate) use self::source::Source;
pub(crate) use self::tensor::StoredTensor;
pub(crate) use self::unread::{Unread, Wanted};
use crate::Error;

/// Where an architecture finds its configuration.
#[derive(Clone, Copy)]
pub(crate) enum Settings<'a> {
    /// In their `config.json`.
    Json(&'a ModelFiles),
    /// Under the architecture's name.
    Gguf(Metadata<'a>),
}

impl Settings<'_> {
    pub fn unsupported(self, what: String) -> Error {
        match self {
            Self::Json(files) => Error::Unsupported { model: files.to_string(), what },
            Self::Gguf(keys) => keys.unsupported(what),
        }
    }
}
