//! A model on disk, in Hugging Face's layout or as GGUF. Nothing here knows an architecture.

mod metadata;
mod scaled;
mod settings;
mod source;
mod tensor;
mod unread;

pub(crate) use self::metadata::Metadata;
pub(crate) use self::settings::{Name, Settings};
pub(crate) use self::source::Source;
pub(crate) use self::tensor::StoredTensor;
pub(crate) use self::unread::Unread;
