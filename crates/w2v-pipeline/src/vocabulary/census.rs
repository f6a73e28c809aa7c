//! Counts words on all threads of all ranks.
//!
//! Each word has a home rank, which adds up its counts and drops it if it is rare. So only the
//! vocabulary, and not the far longer list of rare words, reaches every rank.

use comm::{Comm, Parts, Reduction};
use sched::Pool;

use super::Vocabulary;
use super::counts::Counts;
use crate::chain::{BLOCKS_FOR_A_THREAD, Stream, TokenizerStage};
use crate::held_out::Passages;
use crate::text::{Part, Word, WordList};
use crate::{Error, Options};

/// What the pass before training finds.
pub(crate) struct Census {
    pub vocabulary: Vocabulary,
    /// In all files, known or not.
    pub words: u64,
    pub not_utf8: u64,
    /// From this rank's parts.
    pub passages: Passages,
}

impl Census {
    /// Collective. A rank that reads nothing passes no parts.
    pub(crate) fn take(
        comm: &Comm,
        pool: &mut Pool,
        parts: &[Part],
        options: &Options,
    ) -> Result<Self, Error> {
        let mut stage = TokenizerStage::new(parts, options.tokenizer, 1);
        let (mut maps, mut passages) = (pool.scratch(Counts::default), Passages::new());
        let mut words = 0;
        loop {
            let mut blocks = stage.next_few(pool, BLOCKS_FOR_A_THREAD * pool.threads())?;
            if blocks.is_empty() {
                break;
            }
            for block in &blocks {
                passages.collect_from(block);
                words += block.list.words;
            }
            pool.for_each_chunk_with(&mut maps, &mut blocks, 1, |map, _, block| {
                block[0].list.iter().for_each(|word| map.add(word, 1));
            });
        }
        let counts = maps.iter_mut().map(std::mem::take).reduce(Counts::plus);
        let vocabulary = agree(comm, counts.unwrap_or_default(), options.min_count)?;

        let mut totals = [words, stage.not_utf8()];
        comm.all_reduce(Reduction::Sum, &mut totals)?;
        match totals {
            [0, _] => Err(Error::NoWords),
            [words, _] if vocabulary.len() == 0 => {
                Err(Error::EmptyVocabulary { words, min_count: options.min_count })
            }
            [words, not_utf8] => Ok(Self { vocabulary, words, not_utf8, passages }),
        }
    }
}

fn agree(comm: &Comm, mut counts: Counts, min_count: u64) -> Result<Vocabulary, Error> {
    let home = |word: &[u8]| (fnv1a(word) >> 32) as usize % comm.size();
    let mut leaving = vec![Tally::default(); comm.size()];
    for (word, count) in counts.iter() {
        if home(word) != comm.rank().0 {
            leaving[home(word)].push(word, count);
        }
    }
    let arrived = Tally::joined(
        comm.all_to_all(&Parts::from_iter(leaving.iter().map(|tally| &tally.list.bytes)))?,
        comm.all_to_all(&Parts::from_iter(leaving.iter().map(|tally| &tally.counts)))?,
    );
    arrived.iter().for_each(|(word, count)| counts.add(word, count));

    let mut frequent = Tally::default();
    for (word, count) in counts.iter() {
        if count >= min_count && home(word) == comm.rank().0 {
            frequent.push(word, count);
        }
    }
    let all =
        Tally::joined(comm.all_gather(&frequent.list.bytes)?, comm.all_gather(&frequent.counts)?);
    Ok(Vocabulary::new(all.iter()))
}

/// The same on every host, which the maps' own hash is not.
fn fnv1a(word: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    word.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Words with their counts, as they travel.
#[derive(Clone, Default)]
struct Tally {
    list: WordList,
    counts: Vec<u64>,
}

impl Tally {
    fn joined(words: Parts<u8>, counts: Parts<u64>) -> Self {
        let counts = counts.into_values();
        Self { list: WordList { bytes: words.into_values(), words: counts.len() as u64 }, counts }
    }

    fn push(&mut self, word: &[u8], count: u64) {
        self.list.push(word);
        self.counts.push(count);
    }

    fn iter(&self) -> impl Iterator<Item = (Word<'_>, u64)> {
        self.list.iter().zip(self.counts.iter().copied())
    }
}
