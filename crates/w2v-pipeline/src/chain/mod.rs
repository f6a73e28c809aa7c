//! The stages from text to batches. Each pulls from the one before it, which is either a value on
//! the same rank or an [`Inlet`] from another.

mod batcher;
mod filterer;
mod link;
mod tokenizer;

use sched::Pool;

pub(crate) use self::batcher::{Batch, Batcher};
pub(crate) use self::filterer::{Filter, Filterer, Occurrence};
pub(crate) use self::link::{Inlet, serve};
pub(crate) use self::tokenizer::{Cutter, Pass, TokenizerStage, WordBlock};
use crate::Error;

/// How many blocks a stage takes at once for each of its threads.
pub(crate) const BLOCKS_FOR_A_THREAD: usize = 4;

pub(crate) trait Stream: Sized {
    type Item;

    /// After `None` there is more only if the tokenizer has been given further passes.
    fn next(&mut self, pool: &mut Pool) -> Result<Option<Self::Item>, Error>;

    /// Lets the ranks upstream end, whether or not items are left.
    fn close(self) -> Result<(), Error>;

    /// Fewer than `most` only at the end.
    fn next_few(&mut self, pool: &mut Pool, most: usize) -> Result<Vec<Self::Item>, Error> {
        std::iter::from_fn(|| self.next(pool).transpose()).take(most).collect()
    }
}
