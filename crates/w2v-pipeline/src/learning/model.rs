//! One learner's copy of the two matrices.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cpu_kernels::WordVectors;
use rand::RngExt;
use sched::Pool;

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
    pub(crate) fn new(words: usize, options: &Options, pool: &mut Pool) -> Result<Self, Error> {
        let dim = options.dim.get().into();
        let mut vectors =
            WordVectors::zeroed(words, dim).map_err(|_| Error::OutOfMemory { words, dim })?;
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
            for word in chunk.chunks_mut(word_len) {
                word[..dim].fill_with(|| (random.random::<f32>() - 0.5) * scale);
            }
        });
        Ok(Self { vectors, dim })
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

    /// For each of the first `words`, its input vector, and with two `sides` its output vector too.
    pub(super) fn rows(&mut self, words: usize, sides: usize) -> Vec<f32> {
        let (stride, mut values) =
            (self.vectors.stride(), Vec::with_capacity(words * sides * self.dim));
        for word in self.vectors.values_mut().chunks(2 * stride).take(words) {
            word.chunks(stride)
                .take(sides)
                .for_each(|row| values.extend_from_slice(&row[..self.dim]));
        }
        values
    }

    /// From both sides of all words.
    pub(crate) fn restore(&mut self, values: &[f32]) {
        let stride = self.vectors.stride();
        for (row, values) in
            self.vectors.values_mut().chunks_mut(stride).zip(values.chunks(self.dim))
        {
            row[..self.dim].copy_from_slice(values);
        }
    }

    /// The input vectors, end to end.
    pub(crate) fn into_inputs(mut self) -> Vec<f32> {
        let words = self.vectors.values_mut().len() / (2 * self.vectors.stride());
        self.rows(words, 1)
    }
}
