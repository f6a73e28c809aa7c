//! Who reads which section of the text, where rounds end by time.
//!
//! Each learner's share is cut into sections. In every epoch it takes its own from the front, and then
//! others' from the back. So a fast learner reads more, and each word is still read once.

use std::collections::VecDeque;
use std::ops::Range;

use crate::checkpoint::Passes;
use crate::protocol::Leg;

/// A learner is given so many times what it read in its last round, so that it does not run dry.
const SUPPLY: f64 = 1.5;

pub(crate) struct Itinerary {
    shares: Vec<Share>,
    readers: Vec<Reader>,
    epochs: u64,
}

struct Share {
    /// The words before each section, and all.
    starts: Vec<u64>,
    /// Before this run, and now.
    earlier: Passes,
    passes: Passes,
    epoch: u64,
    /// The sections that nobody has been given in that epoch.
    left: Range<usize>,
}

#[derive(Default)]
struct Reader {
    /// What it has been given and has not trained: a share, and some of its words.
    route: VecDeque<(usize, Range<u64>)>,
    words_read: u64,
    in_last_round: u64,
}

impl Itinerary {
    /// For each learner, the words in each of its `sections`, and the `passes` that those have had. A round is
    /// expected to take each through so many `words`.
    pub fn new(sections: &[Vec<u64>], passes: &[Passes], epochs: u64, words: u64) -> Self {
        let share = |(lens, passes): (&Vec<u64>, &Passes)| {
            let starts = Vec::from_iter((0..=lens.len()).map(|end| lens[..end].iter().sum()));
            let epoch =
                if starts[lens.len()] == 0 { epochs } else { passes.first_unfinished_epoch() };
            Share {
                starts,
                earlier: passes.clone(),
                passes: passes.clone(),
                epoch,
                left: 0..lens.len(),
            }
        };
        let readers =
            sections.iter().map(|_| Reader { in_last_round: words, ..Reader::default() }).collect();
        Self { shares: sections.iter().zip(passes).map(share).collect(), readers, epochs }
    }

    pub fn has_legs(&self) -> bool {
        self.shares.iter().any(|share| share.epoch < self.epochs)
    }

    /// How often each share's words have been trained.
    pub fn passes(&self) -> Vec<Passes> {
        self.shares.iter().map(|share| share.passes.clone()).collect()
    }

    /// What a learner should be given before its next round.
    pub fn supply(&mut self, learner: usize) -> Vec<Leg> {
        let (reader, mut legs) = (&mut self.readers[learner], Vec::new());
        let mut backlog: u64 = reader.route.iter().map(|(_, words)| words.end - words.start).sum();
        while backlog as f64 <= SUPPLY * reader.in_last_round as f64 {
            let shares =
                self.shares.iter().enumerate().filter(|(_, share)| share.epoch < self.epochs);
            let standing =
                |&(at, share): &(usize, &Share)| (share.epoch, at != learner, !share.left.len());
            let Some((home, _)) = shares.min_by_key(standing) else { break };
            let Share { starts, earlier, epoch, left, .. } = &mut self.shares[home];
            let (each, section) =
                (starts.len() - 1, if home == learner { left.next() } else { left.next_back() });
            let section = section.expect("a share goes on to the next epoch once none is left");
            let due = earlier.due(*epoch, starts[section]..starts[section + 1]);
            legs.extend((!due.is_empty()).then(|| Leg {
                epoch: *epoch,
                section: (home * each + section) as u64,
                first_word: starts[section],
            }));
            backlog += due.iter().map(|words| words.end - words.start).sum::<u64>();
            reader.route.extend(due.into_iter().map(|words| (home, words)));
            if left.start == left.end {
                (*epoch, *left) = (*epoch + 1, 0..each);
            }
        }
        legs
    }

    /// Notes that a learner has now trained so many words in all.
    pub fn advance(&mut self, learner: usize, words_read: u64) {
        let reader = &mut self.readers[learner];
        let mut left = words_read - std::mem::replace(&mut reader.words_read, words_read);
        reader.in_last_round = if left > 0 { left } else { reader.in_last_round };
        while let Some((home, words)) = reader.route.front_mut().filter(|_| left > 0) {
            let end = words.end.min(words.start + left);
            self.shares[*home].passes.add(words.start..end);
            (left, words.start) = (left - (end - words.start), end);
            reader.route.pop_front_if(|(_, words)| words.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(test_support::seeded(100))]

        #[test]
        fn every_word_gets_its_epochs_and_the_learners_end_together(
            sections in prop::collection::vec(prop::collection::vec(0..20_u64, 4), 3),
            speeds in [1..30_u64, 1..30, 1..30],
            trained in 0..150_u64,
        ) {
            const EPOCHS: u64 = 40;
            let lens = Vec::from_iter(sections.iter().map(|lens| lens.iter().sum::<u64>()));
            let earlier = Passes::divide(&[[trained, 2]], &lens);
            let (mut itinerary, mut read, mut rounds) = (Itinerary::new(&sections, &earlier, EPOCHS, 1), [0; 3], 0);
            while itinerary.has_legs() || itinerary.readers.iter().any(|it| !it.route.is_empty()) {
                for (learner, speed) in speeds.into_iter().enumerate() {
                    itinerary.supply(learner);
                    read[learner] += speed.min(itinerary.readers[learner].route.iter().map(|it| it.1.end - it.1.start).sum());
                    itinerary.advance(learner, read[learner]);
                }
                rounds += 1;
            }
            prop_assert_eq!(itinerary.passes(), Passes::divide(&[[1000, EPOCHS]], &lens));
            prop_assert!(rounds <= read.iter().sum::<u64>() / speeds.iter().sum::<u64>() + 30);
        }
    }
}
