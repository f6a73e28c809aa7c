//! Sequences on their way through the scheduler: waiting for a slot, running, and finished.

use std::collections::VecDeque;

use cpu_kernels::PAGE_POSITIONS;

use super::{RequestId, Sequence};
use crate::{Error, Session};

/// A job that sees each prompt once keeps this many idle pages: enough for the prefixes that come
/// up again soon, and too few to fill the memory with answers that nobody will continue.
const IDLE_PAGES_OF_ONE_PASS: usize = 32;

pub(crate) struct Batcher<'s, 'a, S> {
    pub session: &'s mut Session<'a>,
    waiting: VecDeque<(RequestId, S)>,
    /// For each slot, like `ids`.
    pub slots: Vec<Option<S>>,
    ids: Vec<RequestId>,
    submitted: u64,
}

impl<'s, 'a, S: Sequence> Batcher<'s, 'a, S> {
    pub fn new(session: &'s mut Session<'a>) -> Self {
        session.scheduler.restart();
        let count = session.plan().concurrency();
        let (slots, ids) = ((0..count).map(|_| None).collect(), vec![RequestId(0); count]);
        Self { session, waiting: VecDeque::new(), slots, ids, submitted: 0 }
    }

    pub fn for_one_pass(self) -> Self {
        self.keeping(IDLE_PAGES_OF_ONE_PASS * PAGE_POSITIONS)
    }

    pub fn keeping(self, tokens: usize) -> Self {
        self.session.scheduler.pages.idle_limit = tokens.div_ceil(PAGE_POSITIONS);
        self
    }

    /// The sequences that are waiting or running.
    pub fn len(&self) -> usize {
        self.waiting.len() + self.slots.iter().flatten().count()
    }

    /// Whether one more would get a slot at once.
    pub fn has_room(&self) -> bool {
        self.len() < self.slots.len()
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
            (0..self.ids.len()).find(|&at| self.ids[at] == id && self.slots[at].is_some())?;
        self.session.scheduler.release(slot);
        self.slots[slot].take()
    }

    pub fn step(&mut self) -> Result<(), Error> {
        self.admit();
        self.session.scheduler.advance(&mut self.slots, self.session.pool)
    }

    /// Fills the free slots.
    pub fn admit(&mut self) {
        for (slot, running) in self.slots.iter_mut().enumerate() {
            if running.is_none()
                && let Some((id, sequence)) = self.waiting.pop_front()
            {
                self.session.scheduler.admit(slot, &sequence);
                (self.ids[slot], *running) = (id, Some(sequence));
            }
        }
    }

    pub fn running(&mut self) -> impl Iterator<Item = (RequestId, &mut S)> {
        self.ids.iter().zip(&mut self.slots).filter_map(|(&id, slot)| Some((id, slot.as_mut()?)))
    }

    /// Passes on each sequence that has finished, with how many of its tokens came from the cache.
    pub fn retire(&mut self, mut done: impl FnMut(RequestId, S, usize)) {
        for (slot, running) in self.slots.iter_mut().enumerate() {
            if let Some(ended) = running.take_if(|it| self.session.scheduler.has_finished(slot, it))
            {
                done(self.ids[slot], ended, self.session.scheduler.release(slot));
            }
        }
    }
}
