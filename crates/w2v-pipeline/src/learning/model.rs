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

    /// The input vectors, end to end.
    pub(crate) fn into_inputs(mut self) -> Vec<f32> {
        let word_len = 2 * self.vectors.stride();
        let words = self.vectors.values_mut().chunks(word_len);
        let mut inputs = Vec::with_capacity(words.len() * self.dim);
        words.for_each(|word| inputs.extend_from_slice(&word[..self.dim]));
        inputs
    }
}
