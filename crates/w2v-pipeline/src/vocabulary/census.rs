//! Counts words on all threads of all ranks.
//!
//! Each word has a home rank, which adds up its counts and drops it if it is rare. So only the
//! vocabulary, and not the far longer list of rare words, reaches every rank. Where that list is
//! too long for the memory, it goes to disk, and is added up a portion at a time.

use comm::{Comm, Parts, Reduction};
use sched::Pool;

use super::Vocabulary;
use super::counts::{Counts, hash};
use super::spill::Spill;
use crate::chain::{BLOCKS_FOR_A_THREAD, Stream, TokenizerStage};
use crate::held_out::Passages;
use crate::text::{Part, Word, WordList};
use crate::{Error, Options};

/// A thread's counts go to disk once they take this much: that is 900,000 short words.
const MOST_BYTES: usize = 28_800_000;
const MOST_WORDS: usize = 1 << 31;

/// What the pass before training finds.
pub(crate) struct Census {
    pub vocabulary: Vocabulary,
    /// In all files, known or not.
    pub words: u64,
    pub not_utf8: u64,
    /// In this rank's parts.
    pub own_words: u64,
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
        let (mut own_words, mut spill) = (0, Spill::default());
        loop {
            let mut blocks = stage.next_few(pool, BLOCKS_FOR_A_THREAD * pool.threads())?;
            if blocks.is_empty() {
                break;
            }
            for block in &blocks {
                passages.collect_from(block);
                own_words += block.list.words;
            }
            pool.for_each_chunk_with(&mut maps, &mut blocks, 1, |map, _, block| {
                block[0].list.iter().for_each(|word| map.add(word, 1));
            });
            for map in maps.iter_mut().filter(|map| map.bytes() > MOST_BYTES) {
                spill.add(std::mem::take(map)).map_err(Error::temporary)?;
            }
        }
        let maps = maps.iter_mut().map(std::mem::take);
        let vocabulary = agree(comm, maps, spill, MOST_BYTES, options.min_count)?;

        let mut totals = [own_words, stage.not_utf8()];
        comm.all_reduce(Reduction::Sum, &mut totals)?;
        match totals {
            [0, _] => Err(Error::NoWords),
            [words, _] if vocabulary.len() == 0 => {
                Err(Error::EmptyVocabulary { words, min_count: options.min_count })
            }
            [words, not_utf8] => Ok(Self { vocabulary, words, not_utf8, own_words, passages }),
        }
    }
}

/// A portion takes about `most_bytes`. Collective.
fn agree(
    comm: &Comm,
    mut maps: impl Iterator<Item = Counts>,
    mut spill: Spill,
    most_bytes: usize,
    min_count: u64,
) -> Result<Vocabulary, Error> {
    let largest = |own| -> Result<u64, Error> {
        let mut bytes = [own];
        comm.all_reduce(Reduction::Max, &mut bytes)?;
        Ok(bytes[0])
    };
    let mut frequent = Tally::default();
    if largest(spill.bytes)? == 0 {
        keep_frequent(
            comm,
            maps.reduce(Counts::plus).unwrap_or_default(),
            min_count,
            &mut frequent,
        )?;
    } else {
        maps.try_for_each(|map| spill.add(map)).map_err(Error::temporary)?;
        for counts in spill.portions((2 * largest(spill.bytes)?).div_ceil(most_bytes as u64)) {
            keep_frequent(comm, counts.map_err(Error::temporary)?, min_count, &mut frequent)?;
        }
    }
    let all =
        Tally::joined(comm.all_gather(&frequent.list.bytes)?, comm.all_gather(&frequent.counts)?);
    if all.counts.len() > MOST_WORDS {
        Err(Error::VocabularyTooLarge)
    } else {
        Ok(Vocabulary::new(all.iter()))
    }
}

/// Adds up the ranks' `counts`, and keeps the frequent words whose home this rank is. Collective.
fn keep_frequent(
    comm: &Comm,
    mut counts: Counts,
    min_count: u64,
    frequent: &mut Tally,
) -> Result<(), Error> {
    let home = |word: &[u8]| (hash(word) >> 32) as usize % comm.size();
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

    for (word, count) in counts.iter() {
        if count >= min_count && home(word) == comm.rank().0 {
            frequent.push(word, count);
        }
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(test_support::seeded(40))]

        /// Each rank has some runs of words. All but the last go to disk.
        #[test]
        fn counts_on_disk_add_up_like_those_in_memory(
            ranks in prop::collection::vec(
                prop::collection::vec(prop::collection::vec("[ab]{1,4}|x{14,18}", 0..60), 1..4),
                1..4,
            ),
            most_bytes in 50..5000_usize,
        ) {
            let mut expected = BTreeMap::<_, u64>::new();
            ranks.iter().flatten().flatten().for_each(|word| *expected.entry(word.as_bytes()).or_default() += 1);
            expected.retain(|_, count| *count >= 3);
            let vocabularies = comm::threads::Job::new(ranks.len().try_into()?).unbuffered().run(|comm| {
                let mut runs = Vec::from_iter(ranks[comm.rank().0].iter().map(|words| {
                    let (mut list, mut counts) = (WordList::default(), Counts::default());
                    words.iter().for_each(|word| list.push(word.as_bytes()));
                    list.iter().for_each(|word| counts.add(word, 1));
                    counts
                }));
                let (last, mut spill) = (runs.pop(), Spill::default());
                runs.into_iter().for_each(|run| spill.add(run).unwrap());
                agree(comm, last.into_iter(), spill, most_bytes, 3)
            })?;
            for vocabulary in &vocabularies {
                prop_assert_eq!(vocabulary.len(), expected.len());
                prop_assert_eq!(&BTreeMap::from_iter(vocabulary.entries()), &expected);
            }
        }
    }
}
