//! A request while it is being continued.

use std::num::NonZeroUsize;

use super::picker::{AnySampler, Picker};
use super::transcript::Transcript;
use super::{Completion, Event, FinishReason, Request, Sequence};
use crate::sampler::Sampler;
use crate::speculation::{Guess, Proposals};
use crate::{Error, Logprobs, Plan, Tokenizer};

pub(crate) struct Generation<'t> {
    tokenizer: &'t Tokenizer,
    picker: Picker<'t>,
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
    /// How many of the likeliest tokens are listed, if log-probabilities are wanted.
    top_logprobs: Option<usize>,
    unreported_logprobs: Vec<Logprobs>,
    /// The token after which logits are first wanted, and the one that the next row follows.
    first_scored: usize,
    scored: usize,
    /// Only with a draft.
    pub proposals: Option<Proposals>,
    /// After a wrong proposal: how many tokens in the KV cache are right. Further logits are then void.
    right_len: Option<usize>,
}

impl<'t> Generation<'t> {
    pub fn new(
        request: Request,
        plan: &Plan,
        tokenizer: &'t Tokenizer,
        sampler: AnySampler<'t>,
    ) -> Result<Self, Error> {
        let Request { prompt: mut tokens, options, stop_texts, shown, .. } = request;
        plan.check_prompt(&tokens)?;
        if let Some((token, _)) =
            options.logit_bias.iter().find(|it| it.0 as usize >= plan.vocabulary())
        {
            return Err(Error::option("logit_bias", format!("the model has no token {token}")));
        }
        let (prompt_len, transcript) =
            (tokens.len(), Transcript::after(tokenizer, &tokens, stop_texts, shown)?);
        let first_scored = if request.scores_prompt { 0 } else { prompt_len - 1 };
        // The last new token is never fed back, so it needs no place in the context.
        let longest = prompt_len.saturating_add(options.max_tokens).min(plan.context() + 1);
        tokens.reserve_exact(longest - prompt_len);
        Ok(Self {
            tokenizer,
            picker: Picker::new(sampler, &options, request.grammar),
            tokens,
            prompt_len,
            settled: prompt_len,
            longest,
            stop_tokens: request.stop_tokens,
            ending: (longest == first_scored + 1).then_some(Ok(FinishReason::Length)),
            reported: prompt_len,
            decoded: prompt_len,
            transcript,
            is_streaming: request.is_streaming,
            top_logprobs: request.logprobs,
            unreported_logprobs: Vec::new(),
            first_scored,
            scored: first_scored,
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
        self.unreported_logprobs.drain(..).for_each(|it| emit(Event::Logprobs(it)));
        if self.is_streaming && self.decoded < self.settled {
            self.decode();
        }
        let text = self.transcript.take_new();
        if self.is_streaming && !text.is_empty() {
            emit(Event::Text(text.into()));
        }
    }

    pub fn into_completion(mut self, cached_tokens: usize) -> Result<Completion, Error> {
        let (text, stop_text) = self.transcript.into_text();
        Ok(Completion {
            finish_reason: self.ending.expect("it has run to its end")?,
            text,
            stop_text,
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
        (is_decoding && self.tokens.len() + 1 < self.longest)
            .then(|| (&self.tokens[..], self.tokens.len() - self.settled, self.picker.sampler()))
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

    fn take_row(&mut self, logits: &[f32]) -> Result<Option<FinishReason>, Error> {
        self.scored += 1;
        if self.scored < self.prompt_len {
            self.score(self.tokens[self.scored], false, logits)?;
            return Ok((self.scored + 1 == self.longest).then_some(FinishReason::Length));
        }
        let token = self.picker.pick(logits, &self.tokens[..self.settled], self.prompt_len)?;
        let is_stop = self.tokenizer.is_stop(token) || self.stop_tokens.contains(&token);
        self.score(token, is_stop, logits)?;
        let ending = self.settle(token, is_stop);
        Ok(if self.picker.is_at_end() { Some(FinishReason::Stop) } else { ending })
    }

    fn score(&mut self, token: u32, is_stop: bool, logits: &[f32]) -> Result<(), Error> {
        if let Some(top) = self.top_logprobs {
            self.unreported_logprobs
                .push(Logprobs { is_stop, ..Logprobs::of(token, logits, top)? });
        }
        Ok(())
    }

    fn settle(&mut self, token: u32, is_stop: bool) -> Option<FinishReason> {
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
        self.first_scored
    }

    fn take_logits(&mut self, logits: &[f32]) {
        if self.right_len.is_some() || self.ending.is_some() {
            return;
        }
        self.ending = self.take_row(logits).transpose();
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
        self.picker.top_k().filter(|_| self.top_logprobs.is_none())
    }
}
