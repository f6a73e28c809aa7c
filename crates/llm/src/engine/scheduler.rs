//! Runs many sequences at once: each takes a slot as soon as one is free, and several batches are
//! in flight, so that every rank has one.

use std::collections::VecDeque;
use std::ops::Range;

use super::session::Finished;
use crate::{Error, Session};

/// Finished sequences wait for earlier ones, so only this many for each slot may begin after the
/// oldest.
const LEAD: usize = 64;

/// Tokens that [`Session::run_all`] computes, and that may grow as their logits come.
pub trait Sequence: Send {
    /// The tokens so far, of which those given earlier stay as they were. The sequence has ended
    /// once no new ones come with the last logits. It may then also give none at all.
    fn tokens(&self) -> &[u32];

    /// The index of the first token whose logits are wanted. Those of all later ones are too.
    fn first_scored(&self) -> usize;

    /// The logits after each of those tokens, in order.
    fn take_logits(&mut self, logits: &[f32]);
}

struct Running<S> {
    sequence: S,
    /// In the order of the input.
    number: usize,
    /// How many rows of logits are on their way.
    awaited: usize,
    /// Its rows among the logits at hand.
    arrived: Range<usize>,
}

struct Batcher<'s, 'a, S> {
    session: &'s mut Session<'a>,
    slots: Vec<Option<Running<S>>>,
    /// From the oldest that has not been passed on. One that is running is `None`.
    results: VecDeque<Option<S>>,
    passed_on: usize,
}

impl Session<'_> {
    /// Runs up to [`Plan::sequences`](crate::Plan::sequences) at once, and passes each to `done`,
    /// in the order in which they came. A sequence's logits do not depend on the others.
    pub fn run_all<S: Sequence, E: From<Error>>(
        &mut self,
        sequences: impl IntoIterator<Item = Result<S, E>>,
        mut done: impl FnMut(S) -> Result<(), E>,
    ) -> Result<(), E> {
        self.settle()?;
        let (mut sequences, ranks) = (sequences.into_iter().fuse(), self.plan().comm.size());
        let slots = self.cached.iter().map(|_| None).collect();
        let mut batcher = Batcher { session: self, slots, results: VecDeque::new(), passed_on: 0 };
        loop {
            while batcher.has_room()
                && let Some(sequence) = sequences.next()
            {
                batcher.admit(sequence?);
            }
            if batcher.results.is_empty() {
                return Ok(());
            }
            while batcher.session.in_flight.len() < ranks && batcher.start_step(ranks)? {}
            if !batcher.session.in_flight.is_empty() {
                batcher.finish_step()?;
            }
            batcher.retire(&mut done)?;
        }
    }
}

impl<S: Sequence> Batcher<'_, '_, S> {
    fn has_room(&self) -> bool {
        self.results.len() < LEAD * self.slots.len() && self.slots.iter().any(Option::is_none)
    }

    /// Into the free slot that has most of its start already, such as a system prompt.
    fn admit(&mut self, sequence: S) {
        let (tokens, number) = (sequence.tokens(), self.passed_on + self.results.len());
        if tokens.is_empty() {
            return self.results.push_back(Some(sequence));
        }
        let unscored = &tokens[..sequence.first_scored().min(tokens.len())];
        let free = (0..self.slots.len()).rev().filter(|&slot| self.slots[slot].is_none());
        let shared = free.map(|slot| (slot, self.session.shared_with(slot, unscored)));
        let (slot, kept) = shared.max_by_key(|&(_, kept)| kept).expect("there is room");
        self.session.cached[slot].truncate(kept);
        self.slots[slot] = Some(Running { sequence, number, awaited: 0, arrived: 0..0 });
        self.results.push_back(None);
    }

    /// How many of a slot's tokens have not been in a step.
    fn pending(&self, slot: usize) -> usize {
        let len = self.slots[slot].as_ref().map_or(0, |running| running.sequence.tokens().len());
        len.saturating_sub(self.session.cached[slot].len())
    }

    /// Returns false if there is nothing to start.
    fn start_step(&mut self, ranks: usize) -> Result<bool, Error> {
        let mut ready =
            Vec::from_iter((0..self.slots.len()).filter(|&slot| self.pending(slot) > 0));
        if ready.is_empty() {
            return Ok(false);
        }
        // Single new tokens go first, so that a long prompt holds up nobody.
        ready.sort_by_key(|&slot| {
            (self.pending(slot) > 1, self.slots[slot].as_ref().map(|running| running.number))
        });
        // The ring moves at the pace of its largest step, so the work is spread evenly over them.
        let flying = self.session.in_flight.iter().flatten().map(|piece| piece.tokens as usize);
        let work: usize = flying.chain(ready.iter().map(|&slot| self.pending(slot))).sum();
        let mut room = self
            .session
            .plan()
            .step_size(work, self.slots.iter().flatten().count())
            .min(work.div_ceil(ranks));

        let mut shares = Vec::new();
        for slot in ready {
            let (first, count) = (self.session.cached[slot].len(), self.pending(slot).min(room));
            let Some(running) = self.slots[slot].as_ref().filter(|_| count > 0) else { break };
            self.session.plan().check_tokens(&running.sequence.tokens()[..first + count], first)?;
            shares.push((slot, first..first + count));
            room -= count;
        }
        for (slot, share) in shares {
            let running = self.slots[slot].as_mut().expect("it has tokens");
            let outputs =
                share.end.saturating_sub(running.sequence.first_scored()).min(share.len());
            self.session.add(slot, &running.sequence.tokens()[share], outputs);
            running.awaited += outputs;
        }
        self.session.start().map(|()| true)
    }

    fn finish_step(&mut self) -> Result<(), Error> {
        let vocabulary = self.session.plan().vocabulary();
        let Finished { step, logits, pool } = self.session.finish()?;
        let mut first = 0;
        for piece in step {
            let rows = first..first + piece.outputs as usize;
            first = rows.end;
            if let Some(running) = &mut self.slots[piece.slot as usize] {
                (running.awaited, running.arrived) = (running.awaited - rows.len(), rows);
            }
        }
        pool.for_each_chunk(&mut self.slots, 1, |_, slot| {
            if let Some(Running { sequence, arrived, .. }) = &mut slot[0] {
                arrived.for_each(|row| {
                    sequence.take_logits(&logits[row * vocabulary..][..vocabulary]);
                });
            }
        });
        Ok(())
    }

    fn retire<E>(&mut self, done: &mut impl FnMut(S) -> Result<(), E>) -> Result<(), E> {
        for slot in 0..self.slots.len() {
            let is_idle = self.pending(slot) == 0;
            if let Some(ended) = self.slots[slot].take_if(|running| is_idle && running.awaited == 0)
            {
                self.results[ended.number - self.passed_on] = Some(ended.sequence);
            }
        }
        while let Some(sequence) = self.results.front_mut().and_then(Option::take) {
            self.results.pop_front();
            self.passed_on += 1;
            done(sequence)?;
        }
        Ok(())
    }
}
