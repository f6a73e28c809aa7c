//! Scores vectors on analogies and on word pairs, as gensim does.

mod analogies;
mod pairs;
mod test_set;

use std::collections::HashMap;

use cpu_kernels::Isa;
use sched::Pool;
use serde::Serialize;

pub use self::analogies::{AnalogyScore, Section};
pub use self::pairs::PairScore;
use self::test_set::Items;
pub use self::test_set::TestSet;
use crate::{Error, Vectors};

/// Looks words up without regard to case. Of two that differ in case alone, the earlier counts.
#[derive(Debug)]
pub struct Evaluator<'a> {
    vectors: &'a Vectors,
    by_capitals: HashMap<String, usize>,
}

/// The result on one [`TestSet`].
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Score {
    /// For questions of the form "a is to b as c is to what?"
    Analogies(AnalogyScore),
    /// For pairs of words with a similarity.
    Pairs(PairScore),
}

impl<'a> Evaluator<'a> {
    /// Indexes the words.
    pub fn new(vectors: &'a Vectors) -> Self {
        let words = vectors.words().iter().enumerate().rev();
        Self { vectors, by_capitals: words.map(|(at, word)| (word.to_uppercase(), at)).collect() }
    }

    /// An item with an unknown word is counted, and left out of the score.
    pub fn score(&self, set: &TestSet, pool: &mut Pool) -> Result<Score, Error> {
        Ok(match &set.items {
            Items::Analogies(sections) => {
                Score::Analogies(analogies::score(self, sections, Isa::from_env()?, pool)?)
            }
            Items::Pairs(pairs) => Score::Pairs(pairs::score(self, pairs)),
        })
    }

    fn find(&self, word: &str) -> Option<usize> {
        self.by_capitals.get(&word.to_uppercase()).copied()
    }
}
