//! Slides windows along text, and draws their negatives.

use std::ops::Range;

use cpu_kernels::{Window, Windows};
use rand::Rng;

use super::negatives::Negatives;
use crate::Options;
use crate::chain::Occurrence;
use crate::seed::Seed;

/// The words that one thread takes at a time: some tens of microseconds of work.
pub(super) const PIECE_WORDS: usize = 256;

pub(super) fn pieces(centres: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = centres.end;
    centres.step_by(PIECE_WORDS).map(move |start| start..end.min(start + PIECE_WORDS))
}

pub(super) struct WindowMaker {
    negatives: Negatives,
    negatives_each: usize,
    most_reach: usize,
}

impl WindowMaker {
    pub(super) fn new(counts: &[u64], options: &Options) -> Self {
        Self {
            negatives: Negatives::new(counts),
            negatives_each: options.negative.get().into(),
            most_reach: options.window.get().into(),
        }
    }

    /// Replaces `made` with a window for each of `centres` that is not alone on its line.
    pub(super) fn make(
        &self,
        text: &[Occurrence],
        centres: Range<usize>,
        seed: Seed,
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
        made.negatives.clear();
        let draws = 0..made.windows.len() * self.negatives_each;
        made.negatives.extend(draws.map(|_| self.negatives.pick(random.next_u64()).0));
    }
}
