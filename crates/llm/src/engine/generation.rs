//! A request while it is being continued.

use std::borrow::BorrowMut;
use std::num::NonZeroUsize;

use super::transcript::Transcript;
use super::{Completion, Event, FinishReason, Request, Sequence};
use crate::sampler::Sampler;
use crate::speculation::{Guess, Proposals};
use crate::{Error, Plan, Tokenizer};

/// A request's own, or one whose random numbers go on from request to request.
pub(crate) type AnySampler<'t> = Box<dyn BorrowMut<Sampler> + Send + 't>;

pub(crate) struct Generation<'t> {
    tokenizer: &'t Tokenizer,
    sampler: AnySampler<'t>,
    /// The prompt, the new tokens, and then any that are only proposed.
    tokens: Vec<u32>,
    prompt_len: usize,
    /// Without those.
    settled: usize,
    longest: usize,
    stop_tokens: Vec<u32>,
    ending: Option<Result<FinishReason, Error>>,
    /// How many tokens have had their events, and how many are in the transcript.
    reported: usize,
    decoded: usize,
    transcript: Transcript<'t>,
    is_streaming: bool,
    /// Only with a draft.
    pub proposals: Option<Proposals>,
    /// After a wrong proposal: how many tokens in the KV cache are right. Further logits are then void.
    right_len: Option<usize>,
}

impl<'t> Generation<'t> {
    pub fn new(
        Request { prompt: mut tokens, options, stop_tokens, stop_texts, is_streaming }: Request,
        plan: &Plan,
        tokenizer: &'t Tokenizer,
        sampler: AnySampler<'t>,
    ) -> Result<Self, Error> {
        plan.check_prompt(&tokens)?;
        let (prompt_len, transcript) =
            (tokens.len(), Transcript::after(tokenizer, &tokens, stop_texts)?);
        // The last new token is never fed back, so it needs no place in the context.
        let longest = prompt_len.saturating_add(options.max_tokens).min(plan.context() + 1);
        tokens.reserve_exact(longest - prompt_len);
        Ok(Self {
            tokenizer,
            sampler,
            tokens,
            prompt_len,
            settled: prompt_len,
            longest,
            stop_tokens,
            ending: (longest == prompt_len).then_some(Ok(FinishReason::Length)),
            reported: prompt_len,
            decoded: prompt_len,
            transcript,
            is_streaming,
            proposals: plan.draft.as_ref().map(|_| Proposals::new()),
            right_len: None,
        })
    }

    /// Emits what is new since the last call.
    pub fn report(&mut self, mut emit: impl FnMut(Event)) {
        self.tokens[self.reported..self.settled]
            .iter()
            .for_each(|&token| emit(Event::Token(token)));
        self.reported = self.settled;
        if self.is_streaming && self.decoded < self.settled {
            self.decode();
        }
        let text = self.transcript.take_new();
        if self.is_streaming && !text.is_empty() {
            emit(Event::Text(text.into()));
        }
    }

    pub fn into_completion(mut self, cached_tokens: usize) -> Result<Completion, Error> {
        Ok(Completion {
            finish_reason: self.ending.expect("it has run to its end")?,
            text: self.transcript.into_text(),
            tokens: self.tokens.split_off(self.prompt_len),
            prompt_tokens: self.prompt_len,
            cached_tokens,
            draft_tokens: self.proposals.as_ref().map(|it| it.proposed),
            accepted_tokens: self.proposals.as_ref().map(|it| it.accepted),
        })
    }

    /// What a guess at one more token needs, if there is a use for one: the tokens so far, how many of
    /// them are proposals, and the sampler.
    pub fn basis_for_guess(&mut self) -> Option<(&[u32], usize, &mut Sampler)> {
        let is_decoding = self.ending.is_none() && self.settled > self.prompt_len;
        (is_decoding && self.tokens.len() + 1 < self.longest).then(|| {
            (&self.tokens[..], self.tokens.len() - self.settled, (*self.sampler).borrow_mut())
        })
    }

    /// One that is not proposed is only compared with the token that comes, to learn from.
    pub fn add_guess(&mut self, guess: Guess) {
        self.tokens.extend(guess.is_proposed.then_some(guess.token));
        self.proposals.iter_mut().for_each(|proposals| proposals.add(guess));
    }

    /// If a proposal was wrong: how many tokens the scheduler may keep.
    pub fn take_right_len(&mut self) -> Option<usize> {
        self.right_len.take()
    }

    /// Ends the request at a stop text.
    fn decode(&mut self) {
        let new = &self.tokens[std::mem::replace(&mut self.decoded, self.settled)..self.settled];
        match self.transcript.extend(new, self.ending.is_some()) {
            Ok(false) => {}
            Ok(true) => self.ending = Some(Ok(FinishReason::Stop)),
            Err(error) => self.ending = Some(Err(error)),
        }
    }

    fn drop_proposals(&mut self) {
        if self.tokens.len() > self.settled {
            self.tokens.truncate(self.settled);
            self.right_len = Some(self.settled);
        }
    }

    fn settle(&mut self, token: u32) -> Option<FinishReason> {
        let is_stop = self.tokenizer.is_stop(token) || self.stop_tokens.contains(&token);
        let is_accepted =
            self.proposals.as_mut().is_some_and(|it| it.judge(Some(token).filter(|_| !is_stop)));
        if !is_accepted {
            self.drop_proposals();
            if is_stop {
                return Some(FinishReason::Stop);
            }
            self.tokens.push(token);
        }
        self.settled += 1;
        (self.settled == self.longest).then_some(FinishReason::Length)
    }
}

impl Sequence for Generation<'_> {
    fn tokens(&self) -> &[u32] {
        if self.ending.is_none() { &self.tokens } else { &[] }
    }

    fn first_scored(&self) -> usize {
        self.prompt_len - 1
    }

    fn take_logits(&mut self, logits: &[f32]) {
        if self.right_len.is_some() || self.ending.is_some() {
            return;
        }
        let sampled = (*self.sampler).borrow_mut().sample(logits);
        self.ending = sampled.map(|token| self.settle(token)).transpose();
        // At once, so that no later token of this step is sampled.
        if self.ending.as_ref().map_or(self.transcript.has_stop_texts(), Result::is_ok) {
            self.decode();
        }
        if self.ending.is_some() {
            self.drop_proposals();
        }
    }

    fn settled(&self) -> usize {
        self.settled
    }

    fn top_k(&self) -> Option<NonZeroUsize> {
        let sampler: &Sampler = (*self.sampler).borrow();
        sampler.top_k()
    }
}
