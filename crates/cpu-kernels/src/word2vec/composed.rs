//! Inputs that are the mean of several rows, as fastText's are of a word's n-grams.
//!
//! Each word of a piece of text is composed once, trained in a row of its own, and its whole change is
//! then added to each of its parts. So the parts are touched twice for a word, and not for each window.
#![expect(unsafe_code)]

use super::WordVectors;
use super::examples::SpareRows;
use super::tile::{Row, Tiles};
use crate::simd::{Kernel, Simd};

/// For each word, the rows whose mean is its input vector. They count as in [`WordVectors::values_mut`].
#[derive(Clone, Debug, Default)]
pub struct Parts {
    ends: Vec<usize>,
    rows: Vec<u32>,
}

impl Parts {
    /// Adds the next word's.
    pub fn push(&mut self, rows: impl IntoIterator<Item = u32>) {
        self.rows.extend(rows);
        self.ends.push(self.rows.len());
    }

    /// # Panics
    ///
    /// If there is no such word.
    pub fn of(&self, word: usize) -> &[u32] {
        &self.rows[word.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[word]]
    }
}

pub(super) struct Composed<'a> {
    vectors: &'a WordVectors,
    /// The parts of each different word, end to end, and where each word's end.
    parts: Vec<Row>,
    ends: Vec<usize>,
    /// For each of those words, its input, and that as it was composed.
    means: SpareRows,
    /// For each place in the text.
    pub inputs: Vec<Row>,
}

impl<'a> Composed<'a> {
    pub fn new(vectors: &'a WordVectors, all: &Parts, text: &[u32]) -> Self {
        let mut words = text.to_vec();
        words.sort_unstable();
        words.dedup();
        let (mut parts, mut ends) = (Vec::new(), vec![0]);
        for rows in words.iter().map(|&word| all.of(word as usize)) {
            assert!(!rows.is_empty() && rows.iter().all(|&row| (row as usize) < 2 * vectors.words));
            parts.extend(rows.iter().map(|&row| vectors.row(row as usize)));
            ends.push(parts.len());
        }
        let mut means = SpareRows::new(vectors, 2 * words.len());
        let inputs = text
            .iter()
            .map(|word| means.row(2 * words.partition_point(|other| other < word)))
            .collect();
        Self { vectors, parts, ends, means, inputs }
    }

    /// Gives `work` each word's parts, its two rows, and the next word's parts.
    #[inline(always)]
    fn for_each(&mut self, mut work: impl FnMut(&[Row], [Row; 2], &[Row])) {
        for (word, &[start, end]) in self.ends.array_windows().enumerate() {
            let next = &self.parts[end..*self.ends.get(word + 2).unwrap_or(&end)];
            work(&self.parts[start..end], [0, 1].map(|side| self.means.row(2 * word + side)), next);
        }
    }
}

pub(super) struct Compose<'a, 'v>(pub &'a mut Composed<'v>);

impl Kernel for Compose<'_, '_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let tiles = Tiles::of(self.0.vectors, simd);
        self.0.for_each(
            // SAFETY: the rows are the vectors' own, and spare ones.
            #[inline(always)]
            |parts, means, soon| unsafe { tiles.compose(parts, means, soon) },
        );
    }
}

pub(super) struct Spread<'a, 'v>(pub &'a mut Composed<'v>);

impl Kernel for Spread<'_, '_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let tiles = Tiles::of(self.0.vectors, simd);
        self.0.for_each(
            // SAFETY: as for composing.
            #[inline(always)]
            |parts, means, soon| unsafe { tiles.spread(parts, means, soon) },
        );
    }
}
