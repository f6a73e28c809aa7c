//! What an [`Engine`](super::Engine) is given, and what it gives back.

use serde::Serialize;

use crate::Error;

/// A prompt to continue, with its own sampling and stop rules.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) prompt: Vec<u32>,
    pub(super) options: GenerateOptions,
    pub(super) stop_tokens: Vec<u32>,
    pub(super) stop_texts: Vec<String>,
    pub(super) is_streaming: bool,
}

impl Request {
    /// It ends at one of the model's own stop tokens, at `max_tokens`, or with a full context.
    pub fn new(prompt: Vec<u32>, options: &GenerateOptions) -> Self {
        let (stop_tokens, stop_texts) = Default::default();
        Self { prompt, options: options.clone(), stop_tokens, stop_texts, is_streaming: false }
    }

    /// Also ends it at `token`, which is not kept.
    pub fn with_stop_token(mut self, token: u32) -> Self {
        self.stop_tokens.push(token);
        self
    }

    /// Also ends it once `text` appears. Its own text then ends just before that, though its tokens
    /// do not.
    pub fn with_stop_text(mut self, text: impl Into<String>) -> Self {
        self.stop_texts.push(text.into());
        self
    }

    /// Asks for [`Event::Text`]s. Decoding them allocates, which a token otherwise does not.
    pub fn streaming(self) -> Self {
        Self { is_streaming: true, ..self }
    }
}

/// Names a request for as long as its engine lives. A later one's is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// News of one request.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A new token, unless it is a stop token.
    Token(u32),
    /// New text, in whole characters. What may become a stop text is held back until that is clear.
    Text(String),
    /// The last event. A request's own failure does not harm the others.
    Finished(Result<Completion, Error>),
}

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
    /// Makes sampling repeatable. By default each generator or request draws its own.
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
    /// How many of the prompt's tokens were in the KV cache already, and so were not computed.
    pub cached_tokens: usize,
    /// Why the text ends.
    pub finish_reason: FinishReason,
    /// With a [draft](crate::Draft): how many tokens were proposed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft_tokens: Option<usize>,
    /// How many of those were right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_tokens: Option<usize>,
}

/// Why a [`Completion`] ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or a stop rule.
    Stop,
    /// It reached `max_tokens`, or filled the context.
    Length,
}
