//! How often each word has been seen.

use foldhash::HashMap;

use crate::text::{Packed, Word};

/// A word of up to 15 bytes lies in the table itself, so finding it follows no pointer.
#[derive(Default)]
pub(super) struct Counts {
    short: HashMap<Packed, u64>,
    long: HashMap<Box<[u8]>, u64>,
}

impl Counts {
    #[inline(always)]
    pub(super) fn add(&mut self, word: Word, times: u64) {
        if let Some(packed) = word.packed() {
            *self.short.entry(packed).or_default() += times;
        } else if let Some(count) = self.long.get_mut(word.bytes()) {
            *count += times;
        } else {
            self.long.insert(word.bytes().into(), times);
        }
    }

    pub(super) fn plus(mut self, other: Self) -> Self {
        for (packed, count) in other.short {
            *self.short.entry(packed).or_default() += count;
        }
        for (word, count) in other.long {
            *self.long.entry(word).or_default() += count;
        }
        self
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let short = self.short.iter().map(|(packed, &count)| (packed.bytes(), count));
        short.chain(self.long.iter().map(|(word, &count)| (&**word, count)))
    }
}
