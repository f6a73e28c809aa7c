//! Rank 0's hold on the whole model, and logits without sampling.

use crate::engine::{Batcher, InOrder, Scheduler};
use crate::{Error, Model, Plan, Sequence};

/// The whole model as rank 0 sees it, with its KV cache. See [`Model::run`]. An
/// [`Engine`](crate::Engine) generates on it, with the same scheduler as the methods here.
pub struct Session<'a> {
    pub(crate) scheduler: Scheduler<'a>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(model: Model<'a>) -> Self {
        Self { scheduler: Scheduler::new(model) }
    }

    /// The plan that the model was loaded by.
    pub fn plan(&self) -> &Plan<'a> {
        &self.scheduler.model.plan
    }

    /// The logits of the token that follows `sequence`.
    ///
    /// Only what is not in the KV cache is computed, so extending a sequence is cheap.
    pub fn logits(&mut self, sequence: &[u32]) -> Result<&[f32], Error> {
        self.plan().check_prompt(sequence)?;
        let (scheduler, prompt) = (&mut self.scheduler, Prompt(sequence));
        scheduler.restart();
        scheduler.admit(0, &prompt);
        while !scheduler.has_finished(0, &prompt) {
            scheduler.advance(&mut [Some(prompt)])?;
        }
        Ok(scheduler.model.logits().0)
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
        let mut batcher = Batcher::new(&mut self.scheduler).for_one_pass();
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

/// Its one row of logits is the last that the model computes, so it stays there.
#[derive(Clone, Copy)]
struct Prompt<'t>(&'t [u32]);

impl Sequence for Prompt<'_> {
    fn tokens(&self) -> &[u32] {
        self.0
    }

    fn first_scored(&self) -> usize {
        self.0.len() - 1
    }

    fn take_logits(&mut self, _: &[f32]) {}
}
