//! From a prompt to streamed text.

mod answer;

use serde::Serialize;

use self::answer::{Answer, Request};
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
    options: GenerateOptions,
}

impl<'a> Generator<'a> {
    /// Fails if an option is out of range.
    pub fn new(tokenizer: &'a Tokenizer, options: &GenerateOptions) -> Result<Self, Error> {
        Ok(Self { tokenizer, sampler: Sampler::new(options)?, options: options.clone() })
    }

    /// Continues `prompt`. `on_text` gets the text as it comes, in whole characters; its error ends
    /// the generating.
    pub fn complete<E: From<Error>>(
        &mut self,
        session: &mut Session,
        prompt: &[u32],
        mut on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Completion, E> {
        let mut answer = Answer::new(session.plan(), prompt.to_vec(), self.options.max_tokens)?;
        let cached_tokens = session.reusable(prompt);
        let mut stream = TextStream::after(self.tokenizer, prompt);
        let mut text = String::new();
        let mut emit = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        while answer.ending.is_none() {
            let token = self.sampler.sample(session.logits(&answer.sequence)?)?;
            if answer.push(token, self.tokenizer) {
                emit(stream.push(token)?)?;
            }
        }
        emit(stream.finish()?)?;
        Ok(Completion { cached_tokens, ..answer.into_completion(text) })
    }

    /// Continues many prompts, [`Plan::sequences`](crate::Plan::sequences) at once. Each comes with
    /// a tag of the caller's, and `done` gets that with its completion or its own error, in the
    /// order of the prompts.
    ///
    /// Each gets what a new generator's [`Generator::complete`] would give it: sampling starts from
    /// the seed every time. An error of `prompts` or of `done` ends the run.
    pub fn complete_all<T: Send, E: From<Error>>(
        &self,
        session: &mut Session,
        prompts: impl IntoIterator<Item = Result<(T, Vec<u32>), E>>,
        mut done: impl FnMut(T, Result<Completion, Error>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (plan, tokenizer) = (session.plan().clone(), self.tokenizer);
        let requests = prompts.into_iter().map(|prompt| {
            let (tag, prompt) = prompt?;
            let answer = Answer::new(&plan, prompt, self.options.max_tokens);
            Ok(Request { tag, tokenizer, sampler: Some(Sampler::new(&self.options)?), answer })
        });
        session.run_all(requests, |Request { tag, answer, .. }| {
            done(tag, answer.and_then(|answer| answer.decode(tokenizer)))
        })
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
        let longest_prompt = context - self.options.max_tokens.min(context / 4);
        let first = usize::from(messages[0].is_system());
        let prompt = loop {
            let can_forget = messages.len() > first + 2;
            match self.tokenizer.encode_chat(&messages) {
                Ok(prompt) if prompt.len() > longest_prompt && can_forget => {}
                Err(Error::PromptFarTooLong { .. }) if can_forget => {}
                outcome => break outcome?,
            }
            messages.drain(first..first + 2);
        };
        let completion = self.complete(session, &prompt, on_text)?;
        messages.push(Message::assistant(&completion.text));
        *history = messages;
        Ok(completion)
    }
}
