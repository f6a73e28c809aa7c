//! Rank 0's hold on the whole model.

use graph::Tensor;

use super::protocol::Step;
use crate::{Error, Model, Plan};

/// The whole model as rank 0 sees it, with one sequence in its cache. See [`Model::run`].
pub struct Session<'a> {
    pub(super) model: Model<'a>,
    tokens: Tensor<u32>,
    logits: Tensor<f32>,
    cached: Vec<u32>,
}

impl<'a> Session<'a> {
    pub(super) fn new(model: Model<'a>, tokens: Tensor<u32>, logits: Tensor<f32>) -> Self {
        let cached = Vec::with_capacity(model.plan.context());
        Self { model, tokens, logits, cached }
    }

    /// The plan that the model was loaded by.
    pub fn plan(&self) -> &Plan<'a> {
        &self.model.plan
    }

    /// The logits of the token that follows `sequence`.
    ///
    /// Only what differs from the last call's sequence is computed, so extending one is cheap.
    pub fn logits(&mut self, sequence: &[u32]) -> Result<&[f32], Error> {
        self.plan().check_prompt(sequence)?;
        self.cached.truncate(self.reusable(sequence));
        let new = &sequence[self.cached.len()..];
        for batch in new.chunks(self.plan().micro_batch(new.len())) {
            let position = self.cached.len();
            let outputs = u32::from(position + batch.len() == sequence.len());
            let step = Step { tokens: batch.len() as u32, position: position as u32, outputs };
            self.model.announce(step)?;
            self.model.prepare(step)?;
            self.model.executor.values_mut(self.tokens).copy_from_slice(batch);
            self.model.compute()?;
            self.cached.extend_from_slice(batch);
        }
        Ok(self.model.executor.values(self.logits))
    }

    /// Empties the cache.
    pub fn clear(&mut self) {
        self.cached.clear();
    }

    /// How much of `sequence` need not be computed. Its last token always must, for the logits.
    pub(crate) fn reusable(&self, sequence: &[u32]) -> usize {
        let shared = self.cached.iter().zip(sequence).take_while(|(a, b)| a == b).count();
        shared.min(sequence.len().saturating_sub(1))
    }
}
