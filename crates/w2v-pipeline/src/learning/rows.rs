//! Which rows a model has: two for each word, and then one for each bucket that any word's n-grams use.

use cpu_kernels::Parts;
use foldhash::HashMap;

use crate::merge::TILE_ROWS;
use crate::vocabulary::Vocabulary;
use crate::{Error, Options};

pub(crate) struct Rows {
    pub words: usize,
    /// The most trained first.
    pub buckets: Vec<u32>,
    /// With n-grams, the rows whose mean is each word's input.
    pub parts: Option<Parts>,
}

impl Rows {
    pub fn new(vocabulary: &Vocabulary, options: &Options) -> Result<Self, Error> {
        let mut rows = Self { words: vocabulary.len(), buckets: Vec::new(), parts: None };
        let Some(subwords) = options.subwords else { return Ok(rows) };
        let of_words = || vocabulary.words().map(|word| subwords.buckets_of(word.bytes()));
        let mut weights = HashMap::<u32, f64>::default();
        for (buckets, count) in of_words().zip(vocabulary.kept_counts(options.sample)) {
            buckets.into_iter().for_each(|bucket| *weights.entry(bucket).or_default() += count);
        }
        let mut weights = Vec::from_iter(weights);
        weights.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        rows.buckets = weights.into_iter().map(|(bucket, _)| bucket).collect();
        u32::try_from(rows.len()).map_err(|_| Error::VocabularyTooLarge)?;

        let places =
            HashMap::from_iter(rows.buckets.iter().copied().zip(rows.first_ngram() as u32..));
        let mut parts = Parts::default();
        for (word, buckets) in (0..).zip(of_words()) {
            parts.push([2 * word].into_iter().chain(buckets.iter().map(|bucket| places[bucket])));
        }
        Ok(Self { parts: Some(parts), ..rows })
    }

    /// No tile of a merge has both kinds.
    pub fn first_ngram(&self) -> usize {
        (2 * self.words).next_multiple_of(TILE_ROWS)
    }

    /// An even number.
    pub fn len(&self) -> usize {
        if self.buckets.is_empty() {
            2 * self.words
        } else {
            self.first_ngram() + self.buckets.len().next_multiple_of(2)
        }
    }

    /// In the order of a checkpoint.
    pub fn in_use(&self) -> impl Iterator<Item = usize> {
        (0..2 * self.words).chain((self.first_ngram()..).take(self.buckets.len()))
    }

    /// How often each row is trained, if the words are so often.
    pub fn occurrences(&self, of_words: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut all = vec![0.0; self.len()];
        for (word, count) in of_words.enumerate() {
            all[2 * word..][..2].fill(count);
            let ngrams = self.parts.iter().flat_map(|parts| &parts.of(word)[1..]);
            ngrams.for_each(|&row| all[row as usize] += count);
        }
        all
    }
}
