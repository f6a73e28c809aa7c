//! A GGUF file's metadata.

use gguf::{Gguf, Value};

use crate::Error;

/// The keys that begin with a prefix, with errors that name them.
#[derive(Clone, Copy)]
pub(crate) struct Metadata<'a> {
    pub file: &'a Gguf,
    pub prefix: &'a str,
}

impl<'a> Metadata<'a> {
    pub fn optional<T>(
        self,
        key: &str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.file.get(&format!("{}.{key}", self.prefix)) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| self.error(key, "has a wrong type or value"))
    }

    pub fn required<T>(
        self,
        key: &str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<T, Error> {
        self.optional(key, convert)?.ok_or_else(|| self.error(key, "is missing"))
    }

    pub fn error(self, key: &str, problem: &str) -> Error {
        Error::file(self.file.path(), format!("{}.{key} {problem}", self.prefix))
    }

    pub fn unsupported(self, what: String) -> Error {
        Error::Unsupported { model: self.file.path().display().to_string(), what }
    }
}
