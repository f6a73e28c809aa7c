//! The words that get vectors.

mod census;
mod counter;
mod counts;
mod index;
mod phrases;
mod spill;

use comm::{Comm, Rank};

pub(crate) use self::census::Census;
pub(crate) use self::index::{Found, Index};
pub(crate) use self::phrases::Phrases;
use crate::Error;
use crate::text::{Word, WordList};

/// A word's place in the vocabulary, below 2³¹.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WordId(pub u32);

/// Most frequent first, and equally frequent ones in the order of their bytes. Those that only
/// earlier text has come last, with the count 0.
#[derive(Clone, Debug, Default, PartialEq)]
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

    /// Returns false, and adds nothing, if it is empty or too long.
    pub(crate) fn push(&mut self, word: &[u8], count: u64) -> bool {
        self.list.push(word);
        let is_added = self.list.words > self.counts.len() as u64;
        self.counts.extend(is_added.then_some(count));
        is_added
    }

    fn add_absent(&mut self, earlier: &Self) {
        let present = foldhash::HashSet::from_iter(self.entries().map(|it| it.0));
        let absent = Vec::from_iter(earlier.entries().filter(|it| !present.contains(it.0)));
        absent.into_iter().for_each(|(word, _)| _ = self.push(word, 0));
    }

    pub(crate) fn add_counts(&mut self, more: &[u64]) {
        self.counts
            .iter_mut()
            .zip(more)
            .for_each(|(count, more)| *count = count.saturating_add(*more));
    }

    /// Gives all ranks rank 0's, if it has one. Collective.
    pub(crate) fn broadcast(comm: &Comm, own: Option<&Self>) -> Result<Option<Self>, Error> {
        let Self { mut list, mut counts } = own.cloned().unwrap_or_default();
        comm.broadcast(Rank::ROOT, &mut list.bytes)?;
        comm.broadcast(Rank::ROOT, &mut counts)?;
        Ok(Self::from_stored(list.bytes, counts).filter(|it| it.len() > 0))
    }

    pub(crate) fn checksum(&self) -> u32 {
        crc32fast::hash(&[&self.list.bytes, bytemuck::cast_slice(&self.counts)].concat())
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

    /// How often each word is expected to be trained in an epoch. It never rises along the words.
    pub(crate) fn kept_counts(&self, sample: f64) -> impl Iterator<Item = f64> {
        kept_counts(&self.counts, sample)
    }
}

/// Each word's chance to outlast subsampling, by the formula of word2vec and gensim.
pub(crate) fn chances(counts: &[u64], sample: f64) -> impl Iterator<Item = f64> {
    let threshold = sample * counts.iter().map(|&count| count as f64).sum::<f64>();
    counts.iter().map(move |&count| {
        let ratio = threshold / count as f64;
        if sample == 0.0 { 1.0 } else { (ratio.sqrt() + ratio).min(1.0) }
    })
}

pub(crate) fn kept_counts(counts: &[u64], sample: f64) -> impl Iterator<Item = f64> {
    chances(counts, sample).zip(counts).map(|(chance, &count)| chance * count as f64)
}
