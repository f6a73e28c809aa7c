//! Words with their vectors, and their file formats.

use std::path::Path;

use crate::Ngrams;

/// Words with their vectors, most frequent first.
#[derive(Clone, Debug, PartialEq)]
pub struct Vectors {
    pub(crate) words: Vec<String>,
    pub(crate) dim: usize,
    pub(crate) values: Vec<f32>,
    /// Those of a fastText model.
    pub(crate) ngrams: Option<Ngrams>,
}

/// word2vec's two start with a line that holds the number of words and the length of a vector. Each
/// word then has its UTF-8, a space, its vector and a line feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A vector is little-endian 32-bit floats.
    Binary,
    /// A vector is decimal numbers between spaces, each of which reads back exactly.
    Text,
    /// A table with a header, for spreadsheets and data frames. A word that a spreadsheet would take
    /// for a formula gets an apostrophe in front. [`Vectors::read`] does not read it.
    Csv,
}

impl Format {
    /// Binary for the extension `.bin`, and text for any other.
    pub fn for_path(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("bin") => Self::Binary,
            _ => Self::Text,
        }
    }
}

impl Vectors {
    /// `values` are the vectors, end to end.
    ///
    /// # Panics
    ///
    /// If `dim` is zero, or there are not so many values for each word.
    pub fn new(words: Vec<String>, dim: usize, values: Vec<f32>) -> Self {
        assert!(dim > 0 && words.len() * dim == values.len());
        Self { words, dim, values, ngrams: None }
    }

    /// The words, in the order of their vectors.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// The length of a vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The vector of the word at `index`.
    ///
    /// # Panics
    ///
    /// If there are not so many words.
    pub fn vector(&self, index: usize) -> &[f32] {
        &self.values[index * self.dim..][..self.dim]
    }
}
