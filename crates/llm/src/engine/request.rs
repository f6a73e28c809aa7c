//! What an [`Engine`](super::Engine) is given, and what it gives back.

use serde::Serialize;

use crate::{Error, Grammar, Logprobs};

/// A prompt to continue, with its own sampling and stop rules.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) prompt: Vec<u32>,
    pub(super) options: GenerateOptions,
    pub(super) stop_tokens: Vec<u32>,
    pub(super) stop_texts: Vec<String>,
    pub(super) shown: Vec<(u32, String)>,
    pub(super) grammar: Option<Grammar>,
    pub(super) logprobs: Option<usize>,
    pub(super) scores_prompt: bool,
    pub(super) is_streaming: bool,
}

impl Request {
    /// It ends at one of the model's own stop tokens, at `max_tokens`, or with a full context.
    pub fn new(prompt: Vec<u32>, options: &GenerateOptions) -> Self {
        Self {
            prompt,
            options: options.clone(),
            stop_tokens: Vec::new(),
            stop_texts: Vec::new(),
            shown: Vec::new(),
            grammar: None,
            logprobs: None,
            scores_prompt: false,
            is_streaming: false,
        }
    }

    /// The tokens that it continues.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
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

    /// Writes `text` for a special `token`, which would otherwise leave no trace in the text.
    pub fn showing(mut self, token: u32, text: impl Into<String>) -> Self {
        self.shown.push((token, text.into()));
        self
    }

    /// Samples only tokens that keep to the `grammar`, and ends it where that ends.
    pub fn with_grammar(self, grammar: Grammar) -> Self {
        Self { grammar: Some(grammar), ..self }
    }

    /// Asks for an [`Event::Logprobs`] for each sampled token, with so many of the likeliest.
    pub fn with_logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Asks for those of the prompt too, from its second token on. The KV cache then saves nothing.
    pub fn scoring_prompt(self) -> Self {
        Self { logprobs: self.logprobs.or(Some(0)), scores_prompt: true, ..self }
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
    /// If they were asked for. They come before their token's text.
    Logprobs(Logprobs),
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
    /// Of those, keeps the ones with this share of the likeliest one's probability. 0 by default.
    pub min_p: f32,
    /// Lowers the logits of the last 64 tokens, the prompt's too, by this factor. 1 by default.
    pub repeat_penalty: f32,
    /// Is taken from the logit of each token that the answer has already. 0 by default.
    pub presence_penalty: f32,
    /// Likewise, once for each time that it has it.
    pub frequency_penalty: f32,
    /// Tokens, and what is added to their logits.
    pub logit_bias: Vec<(u32, f32)>,
    /// Makes sampling repeatable. By default each generator or request draws its own.
    pub seed: Option<u64>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            max_tokens: 512,
            temperature: 0.7,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
            seed: None,
        }
    }
}

impl GenerateOptions {
    /// Fails if one is out of range. Ask before loading, to fail early.
    pub fn check(&self) -> Result<(), Error> {
        if !(self.temperature.is_finite() && self.temperature >= 0.0) {
            return Err(Error::option(
                "temperature",
                format!("{} is not 0 or more", self.temperature),
            ));
        }
        let biases = self.logit_bias.iter().map(|&(_, bias)| ("logit_bias", bias, -100.0, 100.0));
        let ranges = [
            ("top_p", self.top_p, 0.0, 1.0),
            ("min_p", self.min_p, 0.0, 1.0),
            ("repeat_penalty", self.repeat_penalty, 0.01, 100.0),
            ("presence_penalty", self.presence_penalty, -2.0, 2.0),
            ("frequency_penalty", self.frequency_penalty, -2.0, 2.0),
        ];
        for (name, value, least, most) in ranges.into_iter().chain(biases) {
            if !(least..=most).contains(&value) {
                return Err(Error::option(
                    name,
                    format!("{value} is not between {least} and {most}"),
                ));
            }
        }
        Ok(())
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
    /// The stop text at which it ends, if it does.
    #[serde(skip)]
    pub stop_text: Option<String>,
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
