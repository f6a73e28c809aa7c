//! The words that get vectors.

mod census;
mod counts;
mod index;
mod spill;

pub(crate) use self::census::Census;
pub(crate) use self::index::{Found, Index};
use crate::text::{Word, WordList};

/// A word's place in the vocabulary, below 2³¹.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WordId(pub u32);

/// Most frequent first, and equally frequent ones in the order of their bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Vocabulary {
    list: WordList,
    counts: Vec<u64>,
}

impl Vocabulary {
    fn new<'a>(entries: impl Iterator<Item = (Word<'a>, u64)>) -> Self {
        let mut entries = Vec::from_iter(entries.map(|(word, count)| (!count, word.bytes())));
        entries.sort_unstable();
        let mut list = WordList::default();
        entries.iter().for_each(|(_, word)| list.push(word));
        Self { list, counts: entries.iter().map(|(count, _)| !count).collect() }
    }

    /// The words, each with its length in a byte before it, and their counts.
    pub(crate) fn as_stored(&self) -> (&[u8], &[u64]) {
        (&self.list.bytes, &self.counts)
    }

    /// `None` unless there is a whole word for each count.
    pub(crate) fn from_stored(bytes: Vec<u8>, counts: Vec<u64>) -> Option<Self> {
        let after_word =
            |at: usize| bytes.get(at).filter(|&&len| len > 0).map(|&len| at + 1 + usize::from(len));
        let end = (0..counts.len()).try_fold(0, |at, _| after_word(at))?;
        (end == bytes.len())
            .then_some(Self { list: WordList { bytes, words: counts.len() as u64 }, counts })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.words().map(Word::bytes).zip(self.counts.iter().copied())
    }

    pub(crate) fn len(&self) -> usize {
        self.counts.len()
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = Word<'_>> {
        self.list.iter()
    }

    pub(crate) fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// Each word's chance to outlast subsampling, by the formula of word2vec and gensim.
    pub(crate) fn chances(&self, sample: f64) -> impl Iterator<Item = f64> {
        let threshold = sample * self.counts.iter().sum::<u64>() as f64;
        self.counts.iter().map(move |&count| {
            let ratio = threshold / count as f64;
            if sample == 0.0 { 1.0 } else { (ratio.sqrt() + ratio).min(1.0) }
        })
    }

    /// How often each word is expected to be trained in an epoch. It never rises along the words.
    pub(crate) fn kept_counts(&self, sample: f64) -> impl Iterator<Item = f64> {
        self.chances(sample).zip(&self.counts).map(|(chance, &count)| chance * count as f64)
    }
}
