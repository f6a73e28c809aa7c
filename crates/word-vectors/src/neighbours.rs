//! Finds the words nearest to others, as gensim's `most_similar` does.

use std::collections::HashSet;

use sched::Pool;
use serde::Serialize;

use crate::Vectors;
use crate::normalise;

const CHUNK_WORDS: usize = 1024;

/// A word, and its cosine with what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Neighbour<'a> {
    /// The word.
    pub word: &'a str,
    /// From -1 to 1.
    pub similarity: f32,
}

impl Vectors {
    /// The index of `word` as it is spelt, or else as the default tokenizer would spell it.
    pub fn find(&self, word: &str) -> Option<usize> {
        let exactly = |word: &str| self.words.iter().position(|known| known == word);
        exactly(word).or_else(|| exactly(&normalise(&word.trim().to_ascii_lowercase())))
    }

    /// Up to `count` known words that are spelt nearly like `word`: the closest first, and of those
    /// the most frequent.
    pub fn spelt_like(&self, word: &str, count: usize) -> Vec<&str> {
        let word = word.to_lowercase();
        let len = word.chars().count();
        let most_edits = if len < 5 { 1 } else { 2 };
        let similar =
            self.words.iter().filter(|known| known.chars().count().abs_diff(len) <= most_edits);
        let edits = similar
            .map(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known.as_str()));
        let mut near =
            Vec::from_iter(edits.filter(|&(edits, _)| edits <= most_edits && edits < len));
        near.sort_by_key(|&(edits, _)| edits);
        near.into_iter().take(count).map(|(_, known)| known).collect()
    }

    /// Up to `count` words nearest to the sum of the unit vectors at `plus`, less those at `minus`.
    /// The given words are left out.
    ///
    /// # Panics
    ///
    /// If there is no word at one of the indices.
    pub fn nearest(
        &self,
        plus: &[usize],
        minus: &[usize],
        count: usize,
        pool: &mut Pool,
    ) -> Vec<Neighbour<'_>> {
        let mut target = vec![0.0; self.dim];
        for (sign, words) in [(1.0, plus), (-1.0, minus)] {
            for &word in words {
                target
                    .iter_mut()
                    .zip(self.unit_vector(word))
                    .for_each(|(sum, value)| *sum += sign * value);
            }
        }
        let length =
            target.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        let mut scored = Vec::from_iter((0..self.words.len()).map(|word| (word, 0.0)));
        pool.for_each_chunk(&mut scored, CHUNK_WORDS, |_, chunk| {
            for (word, cosine) in chunk {
                *cosine =
                    self.unit_vector(*word).zip(&target).map(|(a, b)| a * b).sum::<f32>() / length;
            }
        });
        scored.sort_by(|a, b| b.1.total_cmp(&a.1));
        // Some files have a word twice.
        let mut seen =
            HashSet::<&str>::from_iter(plus.iter().chain(minus).map(|&word| &*self.words[word]));
        let neighbours = scored
            .into_iter()
            .map(|(word, similarity)| Neighbour { word: &self.words[word], similarity });
        neighbours.filter(|neighbour| seen.insert(neighbour.word)).take(count).collect()
    }

    /// A vector of zeros stays one.
    pub(crate) fn unit_vector(&self, index: usize) -> impl Iterator<Item = f32> {
        let vector = self.vector(index).iter().map(|&value| f64::from(value));
        let length = vector.clone().map(|value| value * value).sum::<f64>().sqrt();
        vector.map(move |value| if length > 0.0 { (value / length) as f32 } else { 0.0 })
    }
}
