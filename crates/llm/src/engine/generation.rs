//! A prompt while it is being continued.

use super::{Completion, FinishReason};
use crate::sampler::Sampler;
use crate::text::TextStream;
use crate::{Error, Plan, Sequence, Tokenizer};

pub(super) struct Answer {
    /// The prompt, and the new tokens.
    pub sequence: Vec<u32>,
    prompt_len: usize,
    longest: usize,
    pub ending: Option<FinishReason>,
}

impl Answer {
    pub fn new(plan: &Plan, prompt: Vec<u32>, max_tokens: usize) -> Result<Self, Error> {
        plan.check_prompt(&prompt)?;
        // The last new token is never fed back, so it needs no place in the context.
        let longest = prompt.len().saturating_add(max_tokens).min(plan.context() + 1);
        let ending = (max_tokens == 0).then_some(FinishReason::Length);
        Ok(Self { prompt_len: prompt.len(), sequence: prompt, longest, ending })
    }

    /// Returns false for a stop token, which is not kept.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> bool {
        if tokenizer.is_stop(token) {
            self.ending = Some(FinishReason::Stop);
            return false;
        }
        self.sequence.push(token);
        self.ending = (self.sequence.len() == self.longest).then_some(FinishReason::Length);
        true
    }

    /// Token by token, so that the text is the one that streaming gives.
    pub fn decode(self, tokenizer: &Tokenizer) -> Result<Completion, Error> {
        let (prompt, new) = self.sequence.split_at(self.prompt_len);
        let mut stream = TextStream::after(tokenizer, prompt);
        let text = new.iter().map(|&token| stream.push(token)).collect::<Result<String, _>>()?;
        let text = text + &stream.finish()?;
        Ok(self.into_completion(text))
    }

    pub fn into_completion(mut self, text: String) -> Completion {
        Completion {
            text,
            tokens: self.sequence.split_off(self.prompt_len),
            prompt_tokens: self.prompt_len,
            cached_tokens: 0,
            finish_reason: self.ending.unwrap_or(FinishReason::Length),
        }
    }
}

/// One prompt of many.
pub(super) struct Request<'a, T> {
    pub tag: T,
    pub tokenizer: &'a Tokenizer,
    /// Its buffer is as long as the vocabulary, so it goes when the answer ends.
    pub sampler: Option<Sampler>,
    pub answer: Result<Answer, Error>,
}

impl<T: Send> Sequence for Request<'_, T> {
    fn tokens(&self) -> &[u32] {
        match &self.answer {
            Ok(Answer { sequence, ending: None, .. }) => sequence,
            _ => &[],
        }
    }

    fn first_scored(&self) -> usize {
        self.answer.as_ref().map_or(0, |answer| answer.prompt_len - 1)
    }

    fn take_logits(&mut self, logits: &[f32]) {
        if let (Ok(answer), Some(sampler)) = (&mut self.answer, &mut self.sampler) {
            match sampler.sample(logits) {
                Ok(token) => _ = answer.push(token, self.tokenizer),
                Err(error) => self.answer = Err(error),
            }
        }
        if self.tokens().is_empty() {
            self.sampler = None;
        }
    }
}
