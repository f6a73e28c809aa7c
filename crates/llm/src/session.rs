//! Rank 0's hold on the whole model.

use std::collections::VecDeque;

use sched::Pool;

use super::model::Ends;
use super::protocol::Piece;
use crate::{Error, Model, Plan};

/// The whole model as rank 0 sees it, with the sequences in its cache. See [`Model::run`].
pub struct Session<'a> {
    pub(super) model: Model<'a>,
    ends: Ends,
    /// For each slot, the tokens that are in the cache or on their way there.
    pub(super) cached: Vec<Vec<u32>>,
    /// The step that is being put together, and its tokens.
    next: (Vec<Piece>, Vec<u32>),
    pub(super) in_flight: VecDeque<Vec<Piece>>,
    last_finished: Vec<Piece>,
    spares: Vec<Vec<Piece>>,
}

/// A step that has been through all ranks.
pub(super) struct Finished<'a> {
    pub step: &'a [Piece],
    /// For each of the step's outputs.
    pub logits: &'a [f32],
    pub pool: &'a mut Pool,
}

impl<'a> Session<'a> {
    pub(super) fn new(model: Model<'a>, ends: Ends) -> Self {
        let slots = (0..model.plan.sequences()).map(|_| Vec::with_capacity(model.plan.context()));
        Self {
            cached: slots.collect(),
            model,
            ends,
            next: Default::default(),
            in_flight: VecDeque::new(),
            last_finished: Vec::new(),
            spares: Vec::new(),
        }
    }

    /// The plan that the model was loaded by.
    pub fn plan(&self) -> &Plan<'a> {
        &self.model.plan
    }

    /// The logits of the token that follows `sequence`.
    ///
    /// Only what differs from the last call's sequence is computed, so extending one is cheap.
    pub fn logits(&mut self, sequence: &[u32]) -> Result<&[f32], Error> {
        self.settle()?;
        let kept = self.reusable(sequence);
        self.plan().check_tokens(sequence, kept)?;
        self.cached[0].truncate(kept);
        for tokens in sequence[kept..].chunks(self.plan().micro_batch(sequence.len() - kept)) {
            let is_last = self.cached[0].len() + tokens.len() == sequence.len();
            self.add(0, tokens, is_last.into());
            self.start()?;
            self.finish()?;
        }
        Ok(self.model.executor.values(self.ends.logits))
    }

    /// Empties the cache.
    pub fn clear(&mut self) {
        self.cached.iter_mut().for_each(Vec::clear);
    }

    /// How much of `sequence` need not be computed. Its last token always must, for the logits.
    pub(crate) fn reusable(&self, sequence: &[u32]) -> usize {
        self.shared_with(0, &sequence[..sequence.len().saturating_sub(1)])
    }

    pub(super) fn shared_with(&self, slot: usize, tokens: &[u32]) -> usize {
        self.cached[slot].iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }

    /// Adds `tokens` to a slot in the next step, with logits for so many of the last.
    pub(super) fn add(&mut self, slot: usize, tokens: &[u32], outputs: usize) {
        let [slot_number, position, count, outputs] =
            [slot, self.cached[slot].len(), tokens.len(), outputs].map(|number| number as u32);
        self.next.0.push(Piece { slot: slot_number, position, tokens: count, outputs });
        self.next.1.extend_from_slice(tokens);
        self.cached[slot].extend_from_slice(tokens);
    }

    /// Runs rank 0's layers on the next step, and sends it on its way.
    pub(super) fn start(&mut self) -> Result<(), Error> {
        let step = std::mem::replace(&mut self.next.0, self.spares.pop().unwrap_or_default());
        let outcome = self.model.run_layers(&step, &self.next.1);
        self.next.0.clear();
        self.next.1.clear();
        outcome.map(|()| self.in_flight.push_back(step))
    }

    /// Ends the oldest step. It waits only if that has outputs.
    pub(super) fn finish(&mut self) -> Result<Finished<'_>, Error> {
        let step = self.in_flight.pop_front().expect("a step is in flight");
        self.spares.push(std::mem::replace(&mut self.last_finished, step));
        self.model.run_output(&self.last_finished, self.ends)?;
        let logits = self.model.executor.values(self.ends.logits);
        Ok(Finished { step: &self.last_finished, logits, pool: self.model.pool })
    }

    /// Ends the steps that an error has left in flight.
    pub(super) fn settle(&mut self) -> Result<(), Error> {
        (0..self.in_flight.len()).try_for_each(|_| self.finish().map(drop))
    }
}
