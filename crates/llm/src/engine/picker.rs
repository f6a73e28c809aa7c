//! From a row of logits to a request's next token: penalties, its grammar, and then its sampler.

use std::borrow::BorrowMut;
use std::num::NonZeroUsize;

use crate::sampler::{Penalties, Sampler};
use crate::{Error, GenerateOptions, Grammar};

/// A request's own, or one whose random numbers go on from request to request.
pub(crate) type AnySampler<'t> = Box<dyn BorrowMut<Sampler> + Send + 't>;

pub(super) struct Picker<'t> {
    sampler: AnySampler<'t>,
    penalties: Option<Penalties>,
    grammar: Option<Grammar>,
    /// The logits as those two leave them.
    shifted: Vec<f32>,
}

impl<'t> Picker<'t> {
    pub fn new(
        sampler: AnySampler<'t>,
        options: &GenerateOptions,
        grammar: Option<Grammar>,
    ) -> Self {
        Self { sampler, penalties: Penalties::new(options), grammar, shifted: Vec::new() }
    }

    pub fn sampler(&mut self) -> &mut Sampler {
        (*self.sampler).borrow_mut()
    }

    /// How many of the largest logits are enough, unless it takes all.
    pub fn top_k(&self) -> Option<NonZeroUsize> {
        let sampler: &Sampler = (*self.sampler).borrow();
        sampler.top_k().filter(|_| self.takes_logits_as_they_are())
    }

    /// Whether the grammar allows no more.
    pub fn is_at_end(&self) -> bool {
        self.grammar.as_ref().is_some_and(Grammar::is_at_end)
    }

    /// The token that follows `tokens`, of which the first are the prompt.
    pub fn pick(
        &mut self,
        logits: &[f32],
        tokens: &[u32],
        prompt_len: usize,
    ) -> Result<u32, Error> {
        if self.takes_logits_as_they_are() {
            return self.sampler().sample(logits);
        }
        let Self { sampler, penalties, grammar, shifted } = self;
        logits.clone_into(shifted);
        penalties.iter().for_each(|it| it.apply(logits, tokens, prompt_len, shifted));
        grammar.iter_mut().try_for_each(|it| it.rule_out(shifted))?;
        let token = (**sampler).borrow_mut().sample(shifted)?;
        grammar.iter_mut().try_for_each(|it| it.advance(token)).map(|()| token)
    }

    fn takes_logits_as_they_are(&self) -> bool {
        self.penalties.is_none() && self.grammar.is_none()
    }
}
