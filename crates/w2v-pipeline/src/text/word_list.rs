//! Words and line ends, packed end to end.

use std::hash::{Hash, Hasher};
use std::ops::Range;

/// In bytes. Longer ones are dropped: they are links and encoded data, and no words.
pub(crate) const LONGEST_WORD: usize = u8::MAX as usize;
const LINE_END: u8 = 0;

/// Each word is its length in one byte, and then its UTF-8. The length 0 ends a line.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WordList {
    pub bytes: Vec<u8>,
    pub words: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    Word(Word<'a>),
    LineEnd,
}

/// A list's bytes from one word's length on, so that a short word can be read in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Word<'a>(&'a [u8]);

/// A word of up to 15 bytes: its length and its bytes, padded with zeros. It is two halves, because
/// the alignment of a `u128` would make the tables that hold it a third larger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packed(pub [u64; 2]);

impl WordList {
    pub(crate) fn push(&mut self, word: &[u8]) {
        self.push_start_of(word, word.len());
    }

    #[inline(always)]
    pub(crate) fn push_word(&mut self, word: Word) {
        self.push_start_of(&word.0[1..], word.0[0].into());
    }

    /// Pushes `text[..len]`. Copying a fixed 16 bytes is much faster than copying a few.
    #[inline(always)]
    pub(crate) fn push_start_of(&mut self, text: &[u8], len: usize) {
        if !(1..=LONGEST_WORD).contains(&len) {
            return;
        }
        self.words += 1;
        self.bytes.push(len as u8);
        match text.first_chunk::<16>() {
            Some(piece) if len <= piece.len() => {
                let end = self.bytes.len() + len;
                self.bytes.extend_from_slice(piece);
                self.bytes.truncate(end);
            }
            _ => self.bytes.extend_from_slice(&text[..len]),
        }
    }

    /// Some of its `words`, with the line ends that follow them.
    pub(crate) fn part(&self, words: Range<u64>) -> Self {
        let offset = |index: u64| {
            self.bytes.len() - self.iter().nth(index as usize).map_or(0, |word| word.0.len())
        };
        let bytes = self.bytes[offset(words.start)..offset(words.end)].to_vec();
        Self { bytes, words: words.end - words.start }
    }

    pub(crate) fn end_line(&mut self) {
        self.bytes.push(LINE_END);
    }

    pub(crate) fn tokens(&self) -> impl Iterator<Item = Token<'_>> {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || {
            let (&len, word) = (rest.first()?, Word(rest));
            rest = &rest[1 + usize::from(len)..];
            Some(if len == LINE_END { Token::LineEnd } else { Token::Word(word) })
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Word<'_>> {
        self.tokens().filter_map(Token::word)
    }
}

impl<'a> Token<'a> {
    pub(crate) fn word(self) -> Option<Word<'a>> {
        match self {
            Self::Word(word) => Some(word),
            Self::LineEnd => None,
        }
    }
}

impl<'a> Word<'a> {
    /// `bytes` begin with the word's length.
    pub(crate) fn with_length(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        &self.0[1..][..self.0[0].into()]
    }

    #[inline(always)]
    pub(crate) fn packed(self) -> Option<Packed> {
        let unused = 15_usize.checked_sub(self.0[0].into())?;
        let piece = self
            .0
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| self.0.get(at).copied().unwrap_or(0)));
        let masked = u128::from_le_bytes(piece) & u128::MAX >> (8 * unused);
        Some(Packed(bytemuck::cast(masked.to_le_bytes())))
    }
}

impl Packed {
    pub(crate) const NONE: Self = Self([0; 2]);

    pub(crate) fn bytes(&self) -> &[u8] {
        Word(bytemuck::bytes_of(&self.0)).bytes()
    }
}

impl Hash for Packed {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(bytemuck::cast(self.0));
    }
}
