//! From a prompt to streamed text.

use serde::Serialize;

use crate::sampler::Sampler;
use crate::text::TextStream;
use crate::{Error, Message, Session, Tokenizer};

/// How much text to generate, and how to sample it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most new tokens. 512 by default.
    pub max_tokens: usize,
    /// Divides the logits; 0 always takes the likeliest token. 0.7 by default.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens; 0 keeps all. 40 by default.
    pub top_k: usize,
    /// Of those, keeps the fewest that hold this share of the probability. 0.95 by default.
    pub top_p: f32,
    /// Makes sampling repeatable. By default each generator draws its own.
    pub seed: Option<u64>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self { max_tokens: 512, temperature: 0.7, top_k: 40, top_p: 0.95, seed: None }
    }
}

/// What was generated for one prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Completion {
    /// The new text, without special tokens.
    pub text: String,
    /// The new tokens, without the one that stopped them.
    pub tokens: Vec<u32>,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens were in the cache already.
    pub cached_tokens: usize,
    /// Why the text ends.
    pub finish_reason: FinishReason,
}

/// Why a [`Completion`] ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it.
    Stop,
    /// It reached `max_tokens`, or filled the context.
    Length,
}

/// Samples and decodes text, on rank 0.
pub struct Generator<'a> {
    tokenizer: &'a Tokenizer,
    sampler: Sampler,
    max_tokens: usize,
}

impl<'a> Generator<'a> {
    /// Fails if an option is out of range.
    pub fn new(tokenizer: &'a Tokenizer, options: &GenerateOptions) -> Result<Self, Error> {
        Ok(Self { tokenizer, sampler: Sampler::new(options)?, max_tokens: options.max_tokens })
    }

    /// Continues `prompt`. `on_text` gets the text as it comes, in whole characters; its error ends
    /// the generating.
    pub fn complete<E: From<Error>>(
        &mut self,
        session: &mut Session,
        prompt: &[u32],
        mut on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Completion, E> {
        session.plan().check_prompt(prompt)?;
        let cached_tokens = session.reusable(prompt);
        // The last new token is never fed back, so it needs no place in the context.
        let end = prompt.len().saturating_add(self.max_tokens).min(session.plan().context() + 1);
        let mut sequence = Vec::with_capacity(end);
        sequence.extend_from_slice(prompt);

        let mut stream = TextStream::after(self.tokenizer, prompt);
        let mut text = String::new();
        let mut emit = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        let mut finish_reason = FinishReason::Length;
        while sequence.len() < end {
            let token = self.sampler.sample(session.logits(&sequence)?)?;
            if self.tokenizer.is_stop(token) {
                finish_reason = FinishReason::Stop;
                break;
            }
            sequence.push(token);
            emit(stream.push(token)?)?;
        }
        emit(stream.finish()?)?;
        let tokens = sequence.split_off(prompt.len());
        Ok(Completion { text, tokens, prompt_tokens: prompt.len(), cached_tokens, finish_reason })
    }

    /// Answers the user's `text`, and adds both to `history`. The cache is kept from turn to turn.
    ///
    /// When the context runs short, the oldest exchanges are removed from `history`; a system
    /// message stays. After an error, `history` is as it was.
    pub fn chat<E: From<Error>>(
        &mut self,
        session: &mut Session,
        history: &mut Vec<Message>,
        text: &str,
        on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Completion, E> {
        let mut messages = history.clone();
        messages.push(Message::user(text));
        let context = session.plan().context();
        let longest_prompt = context - self.max_tokens.min(context / 4);
        let first = usize::from(messages[0].is_system());
        let mut prompt = self.tokenizer.encode_chat(&messages)?;
        while prompt.len() > longest_prompt && messages.len() > first + 2 {
            messages.drain(first..first + 2);
            prompt = self.tokenizer.encode_chat(&messages)?;
        }
        let completion = self.complete(session, &prompt, on_text)?;
        messages.push(Message::assistant(&completion.text));
        *history = messages;
        Ok(completion)
    }
}
