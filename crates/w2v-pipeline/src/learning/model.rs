//! One learner's copy of the two matrices.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cpu_kernels::WordVectors;
use rand::RngExt;
use sched::Pool;

use super::Rows;
use crate::seed::{Purpose, Seed};
use crate::{Error, Mode, Options};

/// The words that one thread fills or checks at a time.
const CHUNK_WORDS: usize = 64;

pub(crate) struct Model {
    pub vectors: WordVectors,
    pub dim: usize,
}

impl Model {
    /// The same on every learner. Inputs are uniform around zero, and outputs are zero.
    pub(crate) fn new(rows: &Rows, options: &Options, pool: &mut Pool) -> Result<Self, Error> {
        let Self { mut vectors, dim } = Self::zeroed(rows, options.dim.get().into())?;
        let (seed, word_len) =
            (Seed::new(options.seed, Purpose::FirstVectors), 2 * vectors.stride());
        let scale = match options.mode {
            Mode::SkipGram => 2.0 / dim as f32,
            // From a start as small as that, CBOW is slow to get going, and ends with worse
            // vectors.
            Mode::Cbow => 2.0 / (dim as f32).sqrt(),
        };
        pool.for_each_chunk(vectors.values_mut(), CHUNK_WORDS * word_len, |index, chunk| {
            let mut random = seed.child(index as u64).generator();
            for (row, values) in (2 * CHUNK_WORDS * index..).zip(chunk.chunks_mut(word_len / 2)) {
                if row % 2 == 0 || row >= rows.first_ngram() {
                    values[..dim].fill_with(|| (random.random::<f32>() - 0.5) * scale);
                }
            }
        });
        Ok(Self { vectors, dim })
    }

    fn zeroed(rows: &Rows, dim: usize) -> Result<Self, Error> {
        let vectors = WordVectors::zeroed(rows.len() / 2, dim);
        Ok(Self {
            vectors: vectors.map_err(|_| Error::OutOfMemory { words: rows.words, dim })?,
            dim,
        })
    }

    pub(crate) fn copy(&mut self, rows: &Rows) -> Result<Self, Error> {
        let mut copy = Self::zeroed(rows, self.dim)?;
        copy.vectors.values_mut().copy_from_slice(self.vectors.values_mut());
        Ok(copy)
    }

    pub(crate) fn row(&mut self, row: usize) -> &mut [f32] {
        let start = row * self.vectors.stride();
        &mut self.vectors.values_mut()[start..][..self.dim]
    }

    /// A word's input vector.
    pub(crate) fn input(&mut self, rows: &Rows, word: usize) -> Vec<f32> {
        let Some(parts) = rows.parts.as_ref().map(|parts| parts.of(word)) else {
            return self.row(2 * word).to_vec();
        };
        let mut mean = vec![0.0; self.dim];
        for &part in parts {
            mean.iter_mut()
                .zip(self.row(part as usize))
                .for_each(|(sum, value)| *sum += *value / parts.len() as f32);
        }
        mean
    }

    pub(super) fn is_finite(&mut self, pool: &mut Pool) -> bool {
        let (finite, chunk_len) = (AtomicBool::new(true), CHUNK_WORDS * 2 * self.vectors.stride());
        pool.for_each_chunk(self.vectors.values_mut(), chunk_len, |_, chunk| {
            // A fold vectorises, where a search that can stop early does not.
            if !chunk.iter().fold(true, |all, value| all & value.is_finite()) {
                finite.store(false, Relaxed);
            }
        });
        finite.into_inner()
    }

    /// The input vectors of so many of the first `words`, end to end.
    pub(super) fn inputs(&mut self, rows: &Rows, words: usize) -> Vec<f32> {
        let mut values = Vec::with_capacity(words * self.dim);
        (0..words).for_each(|word| values.extend(self.input(rows, word)));
        values
    }

    /// As a checkpoint has them.
    pub(super) fn all(&mut self, rows: &Rows) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() * self.dim);
        rows.in_use().for_each(|row| values.extend_from_slice(self.row(row)));
        values
    }

    /// From those.
    pub(crate) fn restore(&mut self, rows: &Rows, values: &[f32]) {
        rows.in_use()
            .zip(values.chunks(self.dim))
            .for_each(|(row, values)| self.row(row).copy_from_slice(values));
    }
}
