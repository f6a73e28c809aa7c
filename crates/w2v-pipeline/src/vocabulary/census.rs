//! The pass over the text before training.

use comm::{Comm, Reduction};
use foldhash::HashSet;
use sched::Pool;

use super::Vocabulary;
use super::counter::{Counter, Tally};
use crate::Error;
use crate::chain::{Cutter, TokenizerStage};
use crate::held_out::Passages;
use crate::text::Part;

/// What it finds.
pub(crate) struct Census {
    pub vocabulary: Vocabulary,
    /// In all files, known or not.
    pub words: u64,
    pub not_utf8: u64,
    /// In each of this rank's sections.
    pub own_words: Vec<u64>,
    /// From those.
    pub passages: Passages,
}

impl Census {
    /// The words of an `earlier` vocabulary are all kept, however rare they are here. Collective: a rank
    /// that reads nothing has a section with no parts.
    pub(crate) fn take(
        comm: &Comm,
        pool: &mut Pool,
        (sections, cutter): (Vec<Vec<Part>>, &Cutter),
        min_count: u64,
        earlier: Option<&Vocabulary>,
    ) -> Result<Self, Error> {
        let (mut counter, mut passages) = (Counter::new(pool), Passages::new());
        let (mut own_words, mut totals) = (Vec::new(), [0; 2]);
        for parts in sections {
            let (mut stage, mut words) =
                (TokenizerStage::once(parts, totals[0], cutter.clone()), 0);
            while let Some(lists) = stage.next_lists(pool, |block| passages.collect_from(block))? {
                words += lists.iter().map(|list| list.words).sum::<u64>();
                counter.add(pool, &lists)?;
            }
            own_words.push(words);
            totals = [totals[0] + words, totals[1] + stage.not_utf8()];
        }
        let known =
            HashSet::from_iter(earlier.into_iter().flat_map(Vocabulary::entries).map(|it| it.0));
        let mut frequent = Tally::default();
        counter.sum(comm, |word, count| {
            if count >= min_count || known.contains(word) {
                frequent.push(word, count);
            }
        })?;
        let mut vocabulary = Vocabulary::new(frequent.of_all(comm)?.iter());

        comm.all_reduce(Reduction::Sum, &mut totals)?;
        match totals {
            [0, _] => Err(Error::NoWords),
            [words, _] if vocabulary.len() == 0 => Err(Error::EmptyVocabulary { words, min_count }),
            [words, not_utf8] => {
                earlier.into_iter().for_each(|earlier| vocabulary.add_absent(earlier));
                Ok(Self { vocabulary, words, not_utf8, own_words, passages })
            }
        }
    }
}
