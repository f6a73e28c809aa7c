//! How often each word has been seen.

use std::hash::Hasher;

use foldhash::HashMap;

use crate::text::{Packed, Word};

/// A word of up to 15 bytes lies in the table itself, so finding it follows no pointer.
#[derive(Default)]
pub(super) struct Counts {
    short: HashMap<Packed, u64>,
    long: HashMap<Box<[u8]>, u64>,
    long_bytes: usize,
}

impl Counts {
    pub(super) const ENTRY_BYTES: usize = 32;

    #[inline(always)]
    pub(super) fn add(&mut self, word: Word, times: u64) {
        if let Some(packed) = word.packed() {
            *self.short.entry(packed).or_default() += times;
        } else if let Some(count) = self.long.get_mut(word.bytes()) {
            *count += times;
        } else {
            self.long.insert(word.bytes().into(), times);
            self.long_bytes += word.bytes().len();
        }
    }

    pub(super) fn plus(mut self, other: Self) -> Self {
        for (packed, count) in other.short {
            *self.short.entry(packed).or_default() += count;
        }
        for (word, count) in other.long {
            *self.long.entry(word).or_insert_with_key(|word| {
                self.long_bytes += word.len();
                0
            }) += count;
        }
        self
    }

    /// About what its entries take in memory.
    pub(super) fn bytes(&self) -> usize {
        Self::ENTRY_BYTES * (self.short.len() + self.long.len()) + self.long_bytes
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let short = self.short.iter().map(|(packed, &count)| (packed.bytes(), count));
        short.chain(self.long.iter().map(|(word, &count)| (&**word, count)))
    }
}

/// FNV-1a, mixed once more. It is the same on every host, which the maps' own hash is not.
pub(super) fn hash(word: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(word);
    let hash = hasher.finish();
    (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(16)
}
