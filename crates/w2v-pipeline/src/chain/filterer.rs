//! Maps words to ids, drops unknown and held-out ones, and thins out frequent ones.

use std::vec;

use bytemuck::{Pod, Zeroable, cast_vec};
use comm::Tag;
use sched::Pool;

use super::link::Message;
use super::{BLOCKS_FOR_A_THREAD, Stream, WordBlock};
use crate::held_out::Spacing;
use crate::seed::Seed;
use crate::text::WordList;
use crate::vocabulary::{Found, Index, Vocabulary, WordId, chances};
use crate::{Error, protocol};

/// A word in the text: its id, and in the highest bit whether it starts a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Occurrence(u32);

impl Occurrence {
    pub(crate) fn new(id: WordId, starts_line: bool) -> Self {
        Self(id.0 | u32::from(starts_line) << 31)
    }

    pub(crate) fn id(self) -> WordId {
        WordId(self.0 & !(1 << 31))
    }

    pub(crate) fn starts_line(self) -> bool {
        self.0 >> 31 == 1
    }
}

pub(crate) struct IdBlock {
    pub kept: Vec<Occurrence>,
    /// How many words they were kept from.
    pub words_read: u32,
    /// Whether a line ended after the last of them.
    pub ends_line: bool,
}

/// For each known word: its id, and the largest of 32 random bits under which it is kept.
pub(crate) struct Filter(Index<(WordId, u32)>);

impl Filter {
    pub(crate) fn new(vocabulary: &Vocabulary, sample: f64) -> Self {
        let limits = chances(vocabulary.counts(), sample)
            .map(|chance| (chance * f64::from(u32::MAX)) as u32);
        Self(Index::new(vocabulary.len(), vocabulary.words().zip((0..).map(WordId).zip(limits))))
    }

    /// `draw` gives the random bits for the word with an index in the list, or `None` to leave a
    /// gap there that no window spans.
    pub(crate) fn apply(&self, list: &WordList, draw: impl Fn(u64) -> Option<u32>) -> IdBlock {
        let mut kept = vec![Occurrence::zeroed(); list.words as usize];
        let (mut len, mut index, mut at_line_start) = (0, 0, false);
        self.0.look_up(list, |found| {
            match (&found, draw(index)) {
                (Found::LineEnd, _) | (_, None) => at_line_start = true,
                (Found::UnknownWord, _) => {}
                // Written either way, because a branch on chance is mispredicted.
                (&Found::Word((id, limit)), Some(bits)) => {
                    kept[len] = Occurrence::new(id, at_line_start);
                    len += usize::from(bits <= limit);
                    at_line_start &= bits > limit;
                }
            }
            index += u64::from(!matches!(found, Found::LineEnd));
        });
        kept.truncate(len);
        IdBlock { kept, words_read: list.words as u32, ends_line: at_line_start }
    }
}

pub(crate) struct Filterer<S> {
    words: S,
    filter: Filter,
    held_out: Spacing,
    seed: Seed,
    ready: vec::IntoIter<IdBlock>,
}

impl<S> Filterer<S> {
    pub(crate) fn new(words: S, filter: Filter, held_out: Spacing, seed: Seed) -> Self {
        Self { words, filter, held_out, seed, ready: vec::IntoIter::default() }
    }
}

impl<S: Stream<Item = WordBlock>> Stream for Filterer<S> {
    type Item = IdBlock;

    fn next(&mut self, pool: &mut Pool) -> Result<Option<IdBlock>, Error> {
        if self.ready.len() == 0 {
            let blocks = self.words.next_few(pool, BLOCKS_FOR_A_THREAD * pool.threads())?;
            let (filter, held_out, seed) = (&self.filter, self.held_out, self.seed);
            let filtered = pool.map(blocks, |block| {
                let seed = seed.child(block.epoch);
                filter.apply(&block.list, |index| {
                    let index = block.first_word + index;
                    (!held_out.contains(index)).then(|| seed.child(index).bits())
                })
            });
            self.ready = filtered.into_iter();
        }
        Ok(self.ready.next())
    }

    fn close(self) -> Result<(), Error> {
        self.words.close()
    }
}

impl Message for IdBlock {
    type Header = [u32; 2];
    type Unit = u32;
    const TAG: Tag<u32> = protocol::IDS;

    fn words_read(&self) -> u64 {
        self.words_read.into()
    }

    fn take_apart(self) -> ([u32; 2], Vec<u32>) {
        ([self.words_read, self.ends_line.into()], cast_vec(self.kept))
    }

    fn put_together([words_read, ends_line]: [u32; 2], kept: Vec<u32>) -> Self {
        Self { kept: cast_vec(kept), words_read, ends_line: ends_line == 1 }
    }
}
