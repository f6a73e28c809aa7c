//! The text that the loss is measured on: short passages, evenly spaced, which are never trained.

use comm::Comm;

use crate::Error;
use crate::chain::{Filter, Occurrence, WordBlock};
use crate::seed::Seed;
use crate::text::{Token, WordList};

const PASSAGE_WORDS: u64 = 32;
/// The loss is measured in every round, so its windows must be few beside a round's.
const MOST_PASSAGES: u64 = 256;
const LEAST_SPACING: u64 = 2048;
/// Stands in for the passages of a text that is too short to have any.
const OPENING_WORDS: u64 = 512;

/// A power of two. In what each tokenizer reads, a passage ends at every multiple of it.
#[derive(Clone, Copy)]
pub(crate) struct Spacing(u64);

impl Spacing {
    /// A longer text's passages are some of a shorter text's.
    pub(crate) fn for_text_of(words: u64) -> Self {
        Self(words.div_ceil(MOST_PASSAGES).next_power_of_two().max(LEAST_SPACING))
    }

    #[inline]
    pub(crate) fn contains(self, word: u64) -> bool {
        !word & (self.0 - 1) < PASSAGE_WORDS
    }

    pub(crate) fn share_trained(self) -> f64 {
        1.0 - PASSAGE_WORDS as f64 / self.0 as f64
    }

    fn next_end(self, word: u64) -> u64 {
        (word + 1).next_multiple_of(self.0)
    }
}

/// Collects passages while the words are counted, before the text's length is known.
pub(crate) struct Passages {
    /// Each with the index at which it ends.
    passages: Vec<(u64, WordList)>,
    opening: WordList,
}

/// What the loss is measured on. It is the same on all ranks.
pub(crate) struct Validation {
    pub text: Vec<Occurrence>,
    pub is_held_out: bool,
}

impl Passages {
    pub(crate) fn new() -> Self {
        Self { passages: Vec::new(), opening: WordList::default() }
    }

    pub(crate) fn collect_from(&mut self, block: &WordBlock) {
        let (first, end) = (block.first_word, block.first_word + block.list.words);
        let spacing = Spacing::for_text_of(end);
        self.thin_to(spacing);
        if first < OPENING_WORDS {
            copy(block, 0, OPENING_WORDS, &mut self.opening);
        }
        let ends = (spacing.next_end(first)..=end + PASSAGE_WORDS).step_by(spacing.0 as usize);
        for end in ends {
            if self.passages.last().is_none_or(|(last, _)| *last != end) {
                self.passages.push((end, WordList::default()));
            }
            let (_, passage) = self.passages.last_mut().expect("there is one now");
            copy(block, end - PASSAGE_WORDS, end, passage);
        }
    }

    /// Subsamples every rank's passages as training would, and joins them. Collective.
    pub(crate) fn gather(
        &mut self,
        comm: &Comm,
        filter: Option<&Filter>,
        spacing: Spacing,
        seed: Seed,
    ) -> Result<Validation, Error> {
        self.thin_to(spacing);
        let (mut held_out, mut opening) = (Vec::new(), Vec::new());
        if let Some(filter) = filter {
            for (end, passage) in &self.passages {
                let draw = |index| Some(seed.child(end + index).bits());
                append_as_line(filter.apply(passage, draw).kept, &mut held_out);
            }
            append_as_line(filter.apply(&self.opening, |_| Some(0)).kept, &mut opening);
        }
        let text = comm.all_gather(&held_out)?.into_values();
        if text.iter().any(|word| !word.starts_line()) {
            return Ok(Validation { text, is_held_out: true });
        }
        Ok(Validation { text: comm.all_gather(&opening)?.into_values(), is_held_out: false })
    }

    fn thin_to(&mut self, spacing: Spacing) {
        self.passages.retain(|(end, _)| end.is_multiple_of(spacing.0));
    }
}

impl Validation {
    /// A word has a window unless it is alone on its line.
    pub(crate) fn windows(&self) -> usize {
        let lines = self.text.chunk_by(|_, next| !next.starts_line());
        lines.map(<[_]>::len).filter(|&words| words > 1).sum()
    }
}

/// Appends those of the block's words that lie in `start..end`, with the line ends before them.
fn copy(block: &WordBlock, start: u64, end: u64, list: &mut WordList) {
    let mut index = block.first_word;
    for token in block.list.tokens() {
        match token {
            _ if index >= end => break,
            Token::Word(word) => {
                if index >= start {
                    list.push(word.bytes());
                }
                index += 1;
            }
            Token::LineEnd if index > start => list.end_line(),
            Token::LineEnd => {}
        }
    }
}

fn append_as_line(mut words: Vec<Occurrence>, text: &mut Vec<Occurrence>) {
    if let Some(first) = words.first_mut() {
        *first = Occurrence::new(first.id(), true);
    }
    text.extend(words);
}
