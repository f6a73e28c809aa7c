//! A request while it is being continued.

use std::borrow::BorrowMut;

use super::transcript::Transcript;
use super::{Completion, Event, FinishReason, Request, Sequence};
use crate::sampler::Sampler;
use crate::{Error, Plan, Tokenizer};

/// A request's own, or one whose random numbers go on from request to request.
pub(crate) type AnySampler<'t> = Box<dyn BorrowMut<Sampler> + Send + 't>;

pub(super) struct Generation<'t> {
    tokenizer: &'t Tokenizer,
    sampler: AnySampler<'t>,
    /// The prompt, and the new tokens.
    tokens: Vec<u32>,
    prompt_len: usize,
    longest: usize,
    stop_tokens: Vec<u32>,
    ending: Option<Result<FinishReason, Error>>,
    /// How many tokens have had their events, and how many are in the transcript.
    reported: usize,
    decoded: usize,
    transcript: Transcript<'t>,
    is_streaming: bool,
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
            longest,
            stop_tokens,
            ending: (longest == prompt_len).then_some(Ok(FinishReason::Length)),
            reported: prompt_len,
            decoded: prompt_len,
            transcript,
            is_streaming,
        })
    }

    /// Emits what is new since the last call. A stop text ends the request here.
    pub fn report(&mut self, mut emit: impl FnMut(Event)) {
        self.tokens[self.reported..].iter().for_each(|&token| emit(Event::Token(token)));
        self.reported = self.tokens.len();
        if !(self.is_streaming || self.transcript.has_stop_texts() || self.ending.is_some()) {
            return;
        }
        let new = &self.tokens[std::mem::replace(&mut self.decoded, self.tokens.len())..];
        match self.transcript.extend(new, self.ending.is_some()) {
            _ if matches!(self.ending, Some(Err(_))) => {}
            Err(error) => self.ending = Some(Err(error)),
            Ok((text, has_stopped)) => {
                if self.is_streaming && !text.is_empty() {
                    emit(Event::Text(text.into()));
                }
                if has_stopped {
                    self.ending = Some(Ok(FinishReason::Stop));
                }
            }
        }
    }

    pub fn into_completion(mut self, cached_tokens: usize) -> Result<Completion, Error> {
        Ok(Completion {
            finish_reason: self.ending.expect("it has run to its end")?,
            text: self.transcript.into_text(),
            tokens: self.tokens.split_off(self.prompt_len),
            prompt_tokens: self.prompt_len,
            cached_tokens,
        })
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
        self.ending = match (*self.sampler).borrow_mut().sample(logits) {
            Err(error) => Some(Err(error)),
            Ok(token) if self.tokenizer.is_stop(token) || self.stop_tokens.contains(&token) => {
                Some(Ok(FinishReason::Stop))
            }
            Ok(token) => {
                self.tokens.push(token);
                (self.tokens.len() == self.longest).then_some(Ok(FinishReason::Length))
            }
        };
    }
}
