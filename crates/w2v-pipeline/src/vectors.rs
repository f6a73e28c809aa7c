//! The three types of [`word_vectors`] that can fail, with this crate's [`Error`] as callers of it
//! expect. The others are re-exported as they are.

use std::io::{self, Write};
use std::ops::Deref;
use std::path::Path;

use sched::Pool;

use crate::{Error, Format, Neighbour, Score};

/// [`word_vectors::Vectors`], which it dereferences to.
#[derive(Clone, Debug, PartialEq)]
pub struct Vectors(pub(crate) word_vectors::Vectors);

impl Vectors {
    /// As [`word_vectors::Vectors::read`].
    pub fn read(path: &Path, most_words: usize) -> Result<Self, Error> {
        Ok(Self(word_vectors::Vectors::read(path, most_words)?))
    }

    /// As [`word_vectors::Vectors::write`].
    pub fn write(&self, output: impl Write, format: Format, pool: &mut Pool) -> io::Result<()> {
        self.0.write(output, format, pool)
    }

    /// As [`word_vectors::Vectors::words`].
    pub fn words(&self) -> &[String] {
        self.0.words()
    }

    /// As [`word_vectors::Vectors::dim`].
    pub fn dim(&self) -> usize {
        self.0.dim()
    }

    /// As [`word_vectors::Vectors::vector`].
    pub fn vector(&self, index: usize) -> &[f32] {
        self.0.vector(index)
    }

    /// As [`word_vectors::Vectors::find`].
    pub fn find(&self, word: &str) -> Option<usize> {
        self.0.find(word)
    }

    /// As [`word_vectors::Vectors::spelt_like`].
    pub fn spelt_like(&self, word: &str, count: usize) -> Vec<&str> {
        self.0.spelt_like(word, count)
    }

    /// As [`word_vectors::Vectors::nearest`].
    pub fn nearest(
        &self,
        plus: &[usize],
        minus: &[usize],
        count: usize,
        pool: &mut Pool,
    ) -> Vec<Neighbour<'_>> {
        self.0.nearest(plus, minus, count, pool)
    }
}

impl Deref for Vectors {
    type Target = word_vectors::Vectors;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// [`word_vectors::TestSet`].
#[derive(Clone, Debug)]
pub struct TestSet(word_vectors::TestSet);

impl TestSet {
    /// As [`word_vectors::TestSet::read`].
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self(word_vectors::TestSet::read(path)?))
    }

    /// As [`word_vectors::TestSet::skipped_lines`].
    pub fn skipped_lines(&self) -> &[usize] {
        self.0.skipped_lines()
    }
}

/// [`word_vectors::Evaluator`].
#[derive(Debug)]
pub struct Evaluator<'a>(word_vectors::Evaluator<'a>);

impl<'a> Evaluator<'a> {
    /// As [`word_vectors::Evaluator::new`].
    pub fn new(vectors: &'a Vectors) -> Self {
        Self(word_vectors::Evaluator::new(vectors))
    }

    /// As [`word_vectors::Evaluator::score`].
    pub fn score(&self, set: &TestSet, pool: &mut Pool) -> Result<Score, Error> {
        Ok(self.0.score(&set.0, pool)?)
    }
}

impl From<word_vectors::Error> for Error {
    fn from(error: word_vectors::Error) -> Self {
        match error {
            word_vectors::Error::File { path, cause } => Self::File { path, cause },
            word_vectors::Error::OutOfMemory { words, dim } => Self::OutOfMemory { words, dim },
            word_vectors::Error::Isa(error) => Self::Isa(error),
            other => Self::file("the vectors".as_ref(), other),
        }
    }
}
