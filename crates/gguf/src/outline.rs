//! What the first bytes of a file tell of its model.

use crate::cursor::Cursor;
use crate::part::read_value;
use crate::tensor::Entry;
use crate::{Problem, TensorType, Value};

/// As much of a header as some bytes hold, for a file that has not been fetched yet.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outline<'a> {
    /// Each key, with its value.
    pub metadata: Vec<(&'a str, Value<'a>)>,
    /// Each tensor's name, and its type.
    pub tensors: Vec<(&'a str, TensorType)>,
}

impl<'a> Outline<'a> {
    /// It ends where `start` does, or where that stops making sense.
    pub fn of(start: &'a [u8]) -> Self {
        let mut outline = Self::default();
        _ = outline.read(Cursor::new(start, 0));
        outline
    }

    /// The value of `key`, if that is there and is a text.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.metadata.iter().find(|(name, _)| *name == key)?.1.as_str()
    }

    fn read(&mut self, mut cursor: Cursor<'a>) -> Result<(), Problem> {
        if cursor.bytes()? != *b"GGUF" || !matches!(cursor.u32()?, 2 | 3) {
            return Err(Problem::NotGguf);
        }
        let (tensors, pairs) = (cursor.u64()?, cursor.u64()?);
        for _ in 0..pairs {
            self.metadata.push((cursor.name()?, read_value(&mut cursor)?));
        }
        for _ in 0..tensors {
            let Entry { name, kind, .. } = Entry::read(&mut cursor)?;
            self.tensors.push((name, kind));
        }
        Ok(())
    }
}
