//! How often each stretch of a text has been trained.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A number of words, and how often they have been trained.
pub(crate) type Stretch = [u64; 2];

/// A text's stretches, end to end. In each epoch, a reader passes over those that have had it. So
/// every word is trained equally often, however the text is shared out when a run is resumed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Passes(Vec<Stretch>);

impl Passes {
    /// Cuts a whole text into `shares` of so many words. Words past its end are untrained.
    pub fn divide(whole: &[Stretch], shares: &[u64]) -> Vec<Self> {
        let (mut rest, mut current) = (whole.iter().copied(), [0, 0]);
        let cut_off = |&share: &u64| {
            let (mut passes, mut missing) = (Self::default(), share);
            while missing > 0 {
                if current[0] == 0 {
                    current = rest.next().unwrap_or([u64::MAX, 0]);
                }
                let words = current[0].min(missing);
                passes.push([words, current[1]]);
                (current[0], missing) = (current[0] - words, missing - words);
            }
            passes
        };
        shares.iter().map(cut_off).collect()
    }

    pub fn stretches(&self) -> &[Stretch] {
        &self.0
    }

    /// Over all epochs.
    pub fn words_read(&self) -> u64 {
        self.0.iter().map(|[words, passes]| words * passes).sum()
    }

    pub fn first_unfinished_epoch(&self) -> u64 {
        self.0.iter().map(|&[_, passes]| passes).min().unwrap_or(0)
    }

    /// The parts of `words` that are still to be trained in `epoch`.
    pub fn due(&self, epoch: u64, words: Range<u64>) -> Vec<Range<u64>> {
        let (mut due, mut end) = (Vec::<Range<u64>>::new(), 0);
        for &[len, passes] in &self.0 {
            let part = words.start.max(end)..words.end.min(end + len);
            end += len;
            match due.last_mut() {
                _ if passes > epoch || part.is_empty() => {}
                Some(last) if last.end == part.start => last.end = part.end,
                _ => due.push(part),
            }
        }
        due
    }

    /// Counts the next so many `words` that were due as trained.
    pub fn advance(&mut self, mut words: u64) {
        while words > 0 && !self.0.is_empty() {
            if let [[len, passes]] = self.0.as_mut_slice() {
                (*passes, words) = (*passes + words / *len, words % *len);
            }
            let epoch = self.first_unfinished_epoch();
            for [len, passes] in std::mem::take(&mut self.0) {
                let trained = if passes == epoch { len.min(words) } else { 0 };
                words -= trained;
                self.push([trained, passes + 1]);
                self.push([len - trained, passes]);
            }
        }
    }

    /// Counts these `words` as trained once more.
    pub fn add(&mut self, words: Range<u64>) {
        let mut start = 0;
        for [len, passes] in std::mem::take(&mut self.0) {
            let [first, end] =
                [words.start, words.end].map(|at| at.clamp(start, start + len) - start);
            [[first, passes], [end - first, passes + 1], [len - end, passes]]
                .into_iter()
                .for_each(|stretch| self.push(stretch));
            start += len;
        }
    }

    fn push(&mut self, [words, passes]: Stretch) {
        match self.0.last_mut() {
            Some([len, same]) if *same == passes => *len += words,
            _ => self.0.extend((words > 0).then_some([words, passes])),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Passes, Stretch};

    const WORDS: u64 = 40;

    proptest! {
        #![proptest_config(test_support::seeded(200))]

        /// Each run has two readers, which stop after so many words each.
        #[test]
        fn the_record_matches_what_was_read(
            runs in prop::collection::vec((0..=WORDS, 0..90_usize, 0..90_usize), 1..8),
        ) {
            let (mut whole, mut counts) = (Vec::<Stretch>::new(), [0; WORDS as usize]);
            for (cut, first, second) in runs {
                let mut readers = Passes::divide(&whole, &[cut, WORDS - cut]);
                for (reader, (start, read)) in readers.iter_mut().zip([(0, first), (cut, second)]) {
                    let epochs = (reader.first_unfinished_epoch()..).take(read);
                    let due = epochs.flat_map(|epoch| reader.due(epoch, 0..WORDS)).flatten();
                    due.take(read).for_each(|word| counts[(start + word) as usize] += 1);
                    reader.advance(read as u64);
                }
                whole = readers.iter().flat_map(Passes::stretches).copied().collect();
                let each = whole.iter().flat_map(|&[len, passes]| vec![passes; len as usize]);
                prop_assert_eq!(Vec::from_iter(each), counts);
            }
        }
    }
}
