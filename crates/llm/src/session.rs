//! Rank 0's hold on the whole model, and logits without sampling.

use sched::Pool;

use crate::engine::{Batcher, InOrder, Prompt, Scheduler};
use crate::pipeline::Runner;
use crate::speculation::Speculator;
use crate::{Error, Plan, Sequence};

/// The whole model as rank 0 sees it, with its KV cache. See [`Model::run`](crate::Model::run). An
/// [`Engine`](crate::Engine) generates on it, with the same scheduler as the methods here.
pub struct Session<'a> {
    pub(crate) scheduler: Scheduler<'a>,
    pub(crate) speculator: Option<Speculator<'a>>,
    pub(crate) pool: &'a mut Pool,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        runner: Runner<'a>,
        speculator: Option<Speculator<'a>>,
        pool: &'a mut Pool,
    ) -> Self {
        Self { scheduler: Scheduler::new(runner), speculator, pool }
    }

    /// The plan that the model was loaded by.
    pub fn plan(&self) -> &Plan<'a> {
        &self.scheduler.runner.plan
    }

    /// The logits of the token that follows `sequence`.
    ///
    /// Only what is not in the KV cache is computed, so extending a sequence is cheap.
    pub fn logits(&mut self, sequence: &[u32]) -> Result<&[f32], Error> {
        self.scheduler.logits(Prompt { tokens: sequence, settled: sequence.len() }, self.pool)
    }

    /// Runs up to [`Plan::concurrency`] at once, and passes each to `done`, in the order in which
    /// they came. A sequence's logits do not depend on the others.
    pub fn run_all<S: Sequence, E: From<Error>>(
        &mut self,
        sequences: impl IntoIterator<Item = Result<S, E>>,
        mut done: impl FnMut(S) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut sequences, mut results) =
            (sequences.into_iter().fuse(), InOrder::new(self.plan()));
        let mut batcher = Batcher::new(self).for_one_pass();
        loop {
            while batcher.has_room()
                && results.has_room()
                && let Some(sequence) = sequences.next()
            {
                results.expect(batcher.submit(sequence?), ());
            }
            if results.is_empty() {
                return Ok(());
            }
            batcher.step()?;
            batcher.retire(|id, sequence, _| results.finish(id, sequence));
            results.ready().try_for_each(|((), sequence)| done(sequence))?;
        }
    }

    /// Empties the KV cache.
    pub fn clear(&mut self) {
        self.scheduler.restart();
        self.scheduler.pages.clear();
    }
}
