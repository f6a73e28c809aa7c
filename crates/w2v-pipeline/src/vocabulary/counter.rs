//! Counts words on all threads of all ranks.
//!
//! Each word has a home rank, which adds up its counts and drops it if it is rare. So only the
//! vocabulary, and not the far longer list of rare words, reaches every rank. Where that list is
//! too long for the memory, it goes to disk, and is added up a portion at a time.

use comm::{Comm, Parts, Reduction};
use sched::{Pool, Scratch};

use super::counts::{Counts, hash};
use super::spill::Spill;
use crate::Error;
use crate::text::{Word, WordList};

/// A thread's counts go to disk once they take this much: that is 900,000 short words.
const MOST_BYTES: usize = 28_800_000;
const MOST_WORDS: usize = 1 << 31;

pub(super) struct Counter {
    maps: Scratch<Counts>,
    spill: Spill,
    /// Of a map, and of a portion.
    most_bytes: usize,
}

impl Counter {
    pub fn new(pool: &Pool) -> Self {
        Self {
            maps: pool.scratch(Counts::default),
            spill: Spill::default(),
            most_bytes: MOST_BYTES,
        }
    }

    pub fn add(&mut self, pool: &mut Pool, lists: &[WordList]) -> Result<(), Error> {
        pool.for_each_range_with(&mut self.maps, lists.len(), |map, range| {
            lists[range].iter().for_each(|list| list.iter().for_each(|word| map.add(word, 1)));
        });
        let mut full = self.maps.iter_mut().filter(|map| map.bytes() > self.most_bytes);
        full.try_for_each(|map| self.spill.add(std::mem::take(map))).map_err(Error::temporary)
    }

    /// At least as many as there are different words on this rank.
    pub fn entries(&mut self) -> u64 {
        (self.spill.bytes + self.maps.iter_mut().map(|map| map.bytes() as u64).sum::<u64>())
            / Counts::ENTRY_BYTES as u64
    }

    /// Gives `each` the words whose home this rank is, with their counts on all ranks. Collective.
    pub fn sum(mut self, comm: &Comm, mut each: impl FnMut(&[u8], u64)) -> Result<(), Error> {
        let largest = |own| -> Result<u64, Error> {
            let mut bytes = [own];
            comm.all_reduce(Reduction::Max, &mut bytes)?;
            Ok(bytes[0])
        };
        let mut maps = self.maps.iter_mut().map(std::mem::take);
        if largest(self.spill.bytes)? == 0 {
            return sum_at_home(comm, maps.reduce(Counts::plus).unwrap_or_default(), each);
        }
        maps.try_for_each(|map| self.spill.add(map)).map_err(Error::temporary)?;
        let mut portions =
            self.spill.portions((2 * largest(self.spill.bytes)?).div_ceil(self.most_bytes as u64));
        portions
            .try_for_each(|counts| sum_at_home(comm, counts.map_err(Error::temporary)?, &mut each))
    }
}

fn sum_at_home(
    comm: &Comm,
    mut counts: Counts,
    mut each: impl FnMut(&[u8], u64),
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
    counts
        .iter()
        .filter(|(word, _)| home(word) == comm.rank().0)
        .for_each(|(word, count)| each(word, count));
    Ok(())
}

/// Words with their counts, as they travel.
#[derive(Clone, Default)]
pub(super) struct Tally {
    list: WordList,
    counts: Vec<u64>,
}

impl Tally {
    fn joined(words: Parts<u8>, counts: Parts<u64>) -> Self {
        let counts = counts.into_values();
        Self { list: WordList { bytes: words.into_values(), words: counts.len() as u64 }, counts }
    }

    pub fn push(&mut self, word: &[u8], count: u64) {
        self.list.push(word);
        self.counts.push(count);
    }

    /// Every rank's. Collective.
    pub fn of_all(self, comm: &Comm) -> Result<Self, Error> {
        let all = Self::joined(comm.all_gather(&self.list.bytes)?, comm.all_gather(&self.counts)?);
        if all.counts.len() > MOST_WORDS { Err(Error::VocabularyTooLarge) } else { Ok(all) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Word<'_>, u64)> {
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

        /// Each rank has some runs of words. They go to disk once they take `most_bytes`.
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
            let homes = comm::threads::Job::new(ranks.len().try_into()?).unbuffered().run(|comm| {
                let mut pool = Pool::new(1.try_into().unwrap()).unwrap();
                let (mut counter, mut own) = (Counter { most_bytes, ..Counter::new(&pool) }, Vec::new());
                for words in &ranks[comm.rank().0] {
                    let mut list = WordList::default();
                    words.iter().for_each(|word| list.push(word.as_bytes()));
                    counter.add(&mut pool, &[list])?;
                }
                counter.sum(comm, |word, count| own.push((word.to_vec(), count))).map(|()| own)
            })?;
            let mut found = Vec::from_iter(homes.iter().flatten().map(|(word, count)| (&word[..], *count)));
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
