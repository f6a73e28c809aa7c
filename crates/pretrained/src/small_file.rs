//! A model's text files, however an editor saved them.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::Error;

/// Reads UTF-8, what a byte-order mark says, or else Windows-1252.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    if let Some(impostor) = recognise_impostor(&bytes) {
        return Err(Error::file(path, impostor));
    }
    text::read_all(bytes.as_slice(), u64::MAX).map_err(|error| Error::file(path, error))
}

/// Reads text as [`read_text`] does, and parses it.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    serde_json::from_str(&read_text(path)?).map_err(|error| match error.is_data() {
        true => Error::file(path, error),
        false => Error::file(path, format!("the JSON is damaged or cut off: {error}")),
    })
}

/// Names what a failed download leaves in a file's place, from its first bytes.
#[doc(hidden)]
pub fn recognise_impostor(start: &[u8]) -> Option<&'static str> {
    let begins = |text: &str| {
        let head = start.trim_ascii_start().get(..text.len());
        head.is_some_and(|head| head.eq_ignore_ascii_case(text.as_bytes()))
    };
    if start.is_empty() {
        Some("the file is empty")
    } else if begins("version https://git-lfs") {
        Some("this is a Git LFS pointer, not the file itself: run `git lfs pull`")
    } else if begins("<!doctype html") || begins("<html") {
        Some("this is a web page, not the file itself")
    } else {
        None
    }
}
