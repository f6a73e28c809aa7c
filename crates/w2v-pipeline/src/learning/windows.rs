//! Slides windows along text, and draws their negatives.

use std::cmp::Reverse;
use std::ops::Range;

use cpu_kernels::{Window, Windows};
use rand::Rng;

use super::negatives::{Negatives, shares};
use crate::chain::Occurrence;
use crate::seed::Seed;
use crate::{Mode, Options};

/// The words that one thread takes at a time: some tens of microseconds of work.
pub(super) const PIECE_WORDS: usize = 256;
/// CBOW does little with each negative, and would wait for their rows to come from memory. So one
/// draw serves up to so many windows. Skip-gram is bound by arithmetic, and would gain nothing.
const CBOW_USES_OF_A_DRAW: usize = 3;
/// Those windows are so far apart that they share few words, and yet the row stays in the cache.
const REUSE_LAG: usize = 8;

pub(super) fn pieces(centres: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = centres.end;
    centres.step_by(PIECE_WORDS).map(move |start| start..end.min(start + PIECE_WORDS))
}

pub(super) struct WindowMaker {
    /// In shares.
    negatives: Vec<Negatives>,
    /// The words from the most frequent on, unless that is their own order.
    order: Vec<u32>,
    negatives_each: usize,
    fresh_negatives: usize,
    most_reach: usize,
}

impl WindowMaker {
    pub(super) fn new(counts: &[u64], options: &Options, threads: usize) -> Self {
        let negatives_each = usize::from(options.negative.get());
        let (mut order, mut sorted) = (Vec::new(), counts.to_vec());
        if !counts.iter().rev().is_sorted() {
            order.extend(0..counts.len() as u32);
            order.sort_by_key(|&word| Reverse(counts[word as usize]));
            sorted.sort_by_key(|&count| Reverse(count));
        }
        Self {
            negatives: shares(&sorted[..sorted.partition_point(|&count| count > 0)], threads),
            order,
            negatives_each,
            fresh_negatives: match options.mode {
                Mode::SkipGram => negatives_each,
                Mode::Cbow => negatives_each.div_ceil(CBOW_USES_OF_A_DRAW),
            },
            most_reach: options.window.get().into(),
        }
    }

    /// Replaces `made` with a window for each of `centres` that is not alone on its line. They are
    /// piece number `piece` of so many `pieces`, which threads share out in order.
    pub(super) fn make(
        &self,
        text: &[Occurrence],
        centres: Range<usize>,
        (seed, [piece, pieces]): (Seed, [usize; 2]),
        made: &mut Windows,
    ) {
        let first = centres.start.saturating_sub(self.most_reach);
        let text = &text[first..text.len().min(centres.end + self.most_reach)];
        let centres = centres.start - first..centres.end - first;
        let mut random = seed.generator();

        made.text.clear();
        made.text.extend(text.iter().map(|word| word.id().0));
        made.windows.clear();
        let mut line = 0..0;
        for words in text.chunk_by(|_, next| !next.starts_line()) {
            line = line.end..line.end + words.len();
            if words.len() == 1 {
                continue;
            }
            let on_line = line.start.max(centres.start)..line.end.min(centres.end);
            made.windows.extend(on_line.map(|centre| {
                let reach = 1 + ((random.next_u32() as usize * self.most_reach) >> 32);
                Window {
                    start: centre.saturating_sub(reach).max(line.start) as u32,
                    centre: centre as u32,
                    end: (centre + reach + 1).min(line.end) as u32,
                }
            }));
        }
        // Every share is equally likely, however few the pieces are.
        let shares = self.negatives.len();
        let share = (piece * shares + seed.child(0).bits() as usize % shares) / pieces;
        self.draw_negatives(made, share, &mut random);
        if !self.order.is_empty() {
            made.negatives.iter_mut().for_each(|word| *word = self.order[*word as usize]);
        }
    }

    /// What a window does not draw, it takes from the first negatives of an earlier window.
    fn draw_negatives(&self, made: &mut Windows, share: usize, random: &mut impl Rng) {
        let (own, shares) = (&self.negatives[share], self.negatives.len() as u32);
        let (each, fresh) = (self.negatives_each, self.fresh_negatives);
        let (negatives, lag) = (&mut made.negatives, REUSE_LAG * each);
        negatives.resize(made.windows.len() * each, 0);
        for start in (0..negatives.len()).step_by(each) {
            let drawn = if start < lag { each } else { fresh };
            negatives[start..start + drawn]
                .fill_with(|| own.pick(random.next_u64()) * shares + share as u32);
            for at in start + drawn..start + each {
                negatives[at] = negatives[at - lag - fresh];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::seeded;

    use super::*;
    use crate::seed::Purpose;
    use crate::vocabulary::WordId;

    /// Word `n` stands at place `n`, so a window's words tell where it lies.
    fn make(line_starts: &[bool], centres: Range<usize>, options: &Options) -> Windows {
        let text = (0..).zip(line_starts).map(|(at, &starts)| Occurrence::new(WordId(at), starts));
        let (seed, mut made) = (Seed::new(1, Purpose::Windows), Windows::default());
        let maker = WindowMaker::new(&vec![1; 1 << 16], options, 1);
        maker.make(&Vec::from_iter(text), centres, (seed, [0, 1]), &mut made);
        made
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn windows_reach_equally_far_both_ways_up_to_their_lines_ends(
            line_starts in prop::collection::vec(prop::bool::weighted(0.2), 60),
            first in 0..30_usize,
            len in 0..30_usize,
            most_reach in 1..7_u16,
        ) {
            let options = Options { window: most_reach.try_into().unwrap(), ..Options::default() };
            let made = make(&line_starts, first..first + len, &options);
            let line_of = |at: usize| {
                let start = (0..=at).rfind(|&at| line_starts[at]).unwrap_or(0);
                start..(at + 1..60).find(|&at| line_starts[at]).unwrap_or(60)
            };
            let centres = Vec::from_iter((first..first + len).filter(|&at| line_of(at).len() > 1));
            prop_assert_eq!(made.windows.len(), centres.len());
            for (window, centre) in made.windows.iter().zip(centres) {
                let place = |at: u32| made.text[at as usize] as usize;
                let found = place(window.start)..place(window.end - 1) + 1;
                let line = line_of(centre);
                let with = |reach: usize| {
                    centre.saturating_sub(reach).max(line.start)..line.end.min(centre + reach + 1)
                };
                prop_assert_eq!(place(window.centre), centre);
                prop_assert!((1..=most_reach.into()).any(|reach| with(reach) == found));
            }
        }
    }

    #[test]
    fn each_thread_has_its_own_negatives_and_a_lone_piece_any() {
        let text = [Occurrence::new(WordId(0), false); 20];
        let maker = WindowMaker::new(&[1; 300], &Options::default(), 3);
        let shares_of = |place| {
            let (mut made, mut found) = (Windows::default(), [false; 3]);
            for seed in 0..20 {
                maker.make(&text, 0..20, (Seed::new(seed, Purpose::Windows), place), &mut made);
                made.negatives.iter().for_each(|&word| found[word as usize % 3] = true);
            }
            found
        };
        assert_eq!(shares_of([0, 6]), [true, false, false]);
        assert_eq!(shares_of([3, 6]), [false, true, false]);
        assert_eq!(shares_of([5, 6]), [false, false, true]);
        assert_eq!(shares_of([0, 1]), [true; 3]);
    }

    #[test]
    fn only_cbow_uses_a_drawn_negative_again() {
        for (mode, most_uses) in [(Mode::SkipGram, 1), (Mode::Cbow, 3)] {
            let made = make(&[false; 30], 0..30, &Options { mode, ..Options::default() });
            let uses = |word| made.negatives.iter().filter(|&other| other == word).count();
            assert_eq!(made.negatives.len(), 30 * 5);
            assert_eq!(made.negatives.iter().map(uses).max(), Some(most_uses));
        }
    }
}
