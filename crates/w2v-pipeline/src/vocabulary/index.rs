//! Looks up every word of every epoch.
//!
//! Training sweeps the caches between two blocks, so a lookup's cost is its misses. A general map
//! takes two for a word, and one word after another. Here a word of up to 15 bytes lies in its
//! slot, and many words' slots are fetched at once.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::text::{Packed, Token, Word, WordList};

const TOKENS_AT_ONCE: usize = 128;

pub(crate) struct Index<V> {
    /// Open addressing, half full.
    slots: Vec<(Packed, V)>,
    hasher: RandomState,
    long: HashMap<Box<[u8]>, V>,
}

pub(crate) enum Found<V> {
    Word(V),
    UnknownWord,
    LineEnd,
}

impl<V: Copy + Default> Index<V> {
    /// The earlier a word comes among the `len` entries, the quicker it is found.
    pub(crate) fn new<'a>(len: usize, entries: impl Iterator<Item = (Word<'a>, V)>) -> Self {
        let slots = vec![(Packed::NONE, V::default()); 2 * len + 1];
        let mut index = Self { slots, hasher: RandomState::default(), long: HashMap::default() };
        for (word, value) in entries {
            match word.packed() {
                Some(key) => {
                    let slot = index.probe(key, index.home(key));
                    index.slots[slot] = (key, value);
                }
                None => _ = index.long.insert(word.bytes().into(), value),
            }
        }
        index
    }

    #[inline]
    pub(crate) fn look_up(&self, list: &WordList, mut found: impl FnMut(Found<V>)) {
        let (mut tokens, mut some) = (list.tokens(), Vec::with_capacity(TOKENS_AT_ONCE));
        loop {
            some.clear();
            for token in tokens.by_ref().take(TOKENS_AT_ONCE) {
                let key = token.word().and_then(Word::packed).unwrap_or(Packed::NONE);
                some.push((token, key, self.home(key)));
            }
            if some.is_empty() {
                return;
            }
            // This loop is so short that the processor overlaps its misses.
            black_box(some.iter().fold(0, |bits, &(_, _, home)| bits ^ self.slots[home].0.0[0]));
            for &(token, key, home) in &some {
                found(match token {
                    Token::LineEnd => Found::LineEnd,
                    Token::Word(word) if key == Packed::NONE => {
                        self.long.get(word.bytes()).map_or(Found::UnknownWord, |&v| Found::Word(v))
                    }
                    Token::Word(_) => match self.slots[self.probe(key, home)] {
                        (Packed::NONE, _) => Found::UnknownWord,
                        (_, value) => Found::Word(value),
                    },
                });
            }
        }
    }

    #[inline(always)]
    fn home(&self, key: Packed) -> usize {
        ((u128::from(self.hasher.hash_one(key)) * self.slots.len() as u128) >> 64) as usize
    }

    /// The key's slot, or the empty one where it would be.
    #[inline(always)]
    fn probe(&self, key: Packed, mut slot: usize) -> usize {
        while self.slots[slot].0 != key && self.slots[slot].0 != Packed::NONE {
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
        slot
    }
}
