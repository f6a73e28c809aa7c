//! Sequences on their way through the scheduler: waiting for a slot, running, and finished.

use std::collections::VecDeque;

use super::{RequestId, Scheduler};
use crate::Error;

/// A job that sees each prompt once keeps this many idle pages: enough for the prefixes that come
/// up again soon, and too few to fill the memory with answers that nobody will continue.
const IDLE_PAGES_OF_ONE_PASS: usize = 32;

/// Tokens that [`Session::run_all`](crate::Session::run_all) computes, and that may grow as their
/// logits come.
pub trait Sequence: Send {
    /// The tokens so far, of which those given earlier stay as they were. The sequence has ended
    /// once no new ones come with the last logits. It may then also give none at all.
    fn tokens(&self) -> &[u32];

    /// The index of the first token whose logits are wanted. Those of all later ones are too.
    fn first_scored(&self) -> usize;

    /// The logits after each of those tokens, in order.
    fn take_logits(&mut self, logits: &[f32]);
}

pub(crate) struct Batcher<'s, 'a, S> {
    pub scheduler: &'s mut Scheduler<'a>,
    waiting: VecDeque<(RequestId, S)>,
    /// For each slot, like `ids`.
    running: Vec<Option<S>>,
    ids: Vec<RequestId>,
    submitted: u64,
}

impl<'s, 'a, S: Sequence> Batcher<'s, 'a, S> {
    pub fn new(scheduler: &'s mut Scheduler<'a>) -> Self {
        scheduler.restart();
        let slots = scheduler.model.plan.concurrency();
        let (running, ids) = ((0..slots).map(|_| None).collect(), vec![RequestId(0); slots]);
        Self { scheduler, waiting: VecDeque::new(), running, ids, submitted: 0 }
    }

    pub fn for_one_pass(self) -> Self {
        self.scheduler.pages.idle_limit = IDLE_PAGES_OF_ONE_PASS;
        self
    }

    /// The sequences that are waiting or running.
    pub fn len(&self) -> usize {
        self.waiting.len() + self.running.iter().flatten().count()
    }

    /// Whether one more would get a slot at once.
    pub fn has_room(&self) -> bool {
        self.len() < self.running.len()
    }

    pub fn submit(&mut self, sequence: S) -> RequestId {
        let id = RequestId(self.submitted);
        self.submitted += 1;
        self.waiting.push_back((id, sequence));
        id
    }

    pub fn cancel(&mut self, id: RequestId) -> Option<S> {
        if let Ok(at) = self.waiting.binary_search_by_key(&id, |&(id, _)| id) {
            return self.waiting.remove(at).map(|(_, sequence)| sequence);
        }
        let slot =
            (0..self.ids.len()).find(|&at| self.ids[at] == id && self.running[at].is_some())?;
        self.scheduler.release(slot);
        self.running[slot].take()
    }

    pub fn step(&mut self) -> Result<(), Error> {
        for (slot, running) in self.running.iter_mut().enumerate() {
            if running.is_none()
                && let Some((id, sequence)) = self.waiting.pop_front()
            {
                self.scheduler.admit(slot, &sequence);
                (self.ids[slot], *running) = (id, Some(sequence));
            }
        }
        self.scheduler.advance(&mut self.running)
    }

    pub fn running(&mut self) -> impl Iterator<Item = (RequestId, &mut S)> {
        self.ids.iter().zip(&mut self.running).filter_map(|(&id, slot)| Some((id, slot.as_mut()?)))
    }

    /// Passes on each sequence that has finished, with how many of its tokens came from the cache.
    pub fn retire(&mut self, mut done: impl FnMut(RequestId, S, usize)) {
        for (slot, running) in self.running.iter_mut().enumerate() {
            if let Some(ended) = running.take_if(|it| self.scheduler.has_finished(slot, it)) {
                done(self.ids[slot], ended, self.scheduler.release(slot));
            }
        }
    }
}
