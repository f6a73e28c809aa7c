//! Finds the words nearest to others, as gensim's `most_similar` does.

use std::collections::HashSet;
use std::sync::OnceLock;

use foldhash::HashMap;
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
        exactly(word).or_else(|| exactly(&as_tokenized(word)))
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
        let [plus, minus] =
            [plus, minus].map(|words| Vec::from_iter(words.iter().copied().map(Term::Known)));
        Search::new(self, pool).nearest(&plus, &minus, count, pool)
    }

    /// A vector of zeros stays one.
    pub(crate) fn unit_vector(&self, index: usize) -> impl Iterator<Item = f32> {
        unit(self.vector(index))
    }
}

fn unit(vector: &[f32]) -> impl Iterator<Item = f32> {
    let factor = inverse_length(vector);
    vector.iter().map(move |&value| (f64::from(value) * factor) as f32)
}

fn inverse_length(vector: &[f32]) -> f64 {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 { length.recip() } else { 0.0 }
}

fn as_tokenized(word: &str) -> String {
    normalise(&word.trim().to_ascii_lowercase()).into_owned()
}

/// A word of a query.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Term {
    /// The index of one that has a vector.
    Known(usize),
    /// What the n-grams give one that has none.
    Unseen(Vec<f32>),
}

/// Vectors that are prepared for many queries.
#[derive(Debug)]
pub struct Search<'a> {
    vectors: &'a Vectors,
    inverse_lengths: Vec<f64>,
    /// Of each spelling's first vector. It is made when it is first needed.
    indices: OnceLock<HashMap<&'a str, usize>>,
}

impl<'a> Search<'a> {
    /// Measures them.
    pub fn new(vectors: &'a Vectors, pool: &mut Pool) -> Self {
        let mut inverse_lengths = vec![0.0; vectors.words.len()];
        pool.for_each_chunk(&mut inverse_lengths, CHUNK_WORDS, |chunk, factors| {
            (chunk * CHUNK_WORDS..)
                .zip(factors)
                .for_each(|(word, factor)| *factor = inverse_length(vectors.vector(word)));
        });
        Self { vectors, inverse_lengths, indices: OnceLock::new() }
    }

    /// As [`Vectors::find`], or else from the n-grams of a fastText model.
    pub fn term(&self, word: &str) -> Option<Term> {
        let Vectors { words, dim, ngrams, .. } = self.vectors;
        let indices = self
            .indices
            .get_or_init(|| words.iter().map(String::as_str).zip(0..words.len()).rev().collect());
        if let Some(&index) = indices.get(word).or_else(|| indices.get(&*as_tokenized(word))) {
            return Some(Term::Known(index));
        }
        // A model whose frequent words have no capitals knows no n-gram that has one.
        let has_capitals =
            words.iter().take(CHUNK_WORDS).any(|word| word.chars().any(char::is_uppercase));
        let mut vector = vec![0.0; *dim];
        ngrams
            .as_ref()?
            .compose(&if has_capitals { word.into() } else { as_tokenized(word) }, &mut vector);
        vector.iter().any(|&value| value != 0.0).then_some(Term::Unseen(vector))
    }

    /// As [`Vectors::nearest`].
    pub fn nearest(
        &self,
        plus: &[Term],
        minus: &[Term],
        count: usize,
        pool: &mut Pool,
    ) -> Vec<Neighbour<'a>> {
        let Self { vectors, inverse_lengths, .. } = self;
        // Some files have a word twice.
        let (mut target, mut seen) = (vec![0.0; vectors.dim], HashSet::<&str>::new());
        for (sign, term) in
            plus.iter().map(|term| (1.0, term)).chain(minus.iter().map(|term| (-1.0, term)))
        {
            let vector = match term {
                &Term::Known(word) => {
                    seen.insert(&vectors.words[word]);
                    vectors.vector(word)
                }
                Term::Unseen(vector) => vector,
            };
            target.iter_mut().zip(unit(vector)).for_each(|(sum, value)| *sum += sign * value);
        }
        let target = Vec::from_iter(unit(&target).map(f64::from));
        let mut scored = Vec::from_iter((0..vectors.words.len()).map(|word| (word, 0.0)));
        pool.for_each_chunk(&mut scored, CHUNK_WORDS, |_, chunk| {
            for (word, cosine) in chunk {
                *cosine = (dot(vectors.vector(*word), &target) * inverse_lengths[*word]) as f32;
            }
        });

        let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let (mut rest, mut nearest) = (scored.as_mut_slice(), Vec::new());
        while nearest.len() < count && !rest.is_empty() {
            let len = count.saturating_add(seen.len()).min(rest.len());
            rest.select_nth_unstable_by(len - 1, order);
            let best = rest.split_off_mut(..len).expect("there are so many");
            best.sort_unstable_by(order);
            let neighbours = best
                .iter()
                .map(|&(word, similarity)| Neighbour { word: &vectors.words[word], similarity });
            nearest.extend(
                neighbours
                    .filter(|neighbour| seen.insert(neighbour.word))
                    .take(count - nearest.len()),
            );
        }
        nearest
    }
}

/// In eight separate sums, so that it vectorises.
fn dot(a: &[f32], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += f64::from(a[lane]) * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, b)| f64::from(a) * b)).sum()
}
