//! The formats of requests and responses. Each file reads one into an [`Ask`], and writes its answer.

mod chat;
mod completions;
mod line;
mod messages;
mod responses;
mod tokenize;

use llm::GenerateOptions;
use serde_json::{Value, json};

pub(crate) use self::line::read as read_line;
use crate::answer::State;
use crate::conversation::Conversation;
use crate::fields::Fields;
use crate::{Frame, Refusal, Service};

/// A kind of request that generates text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// OpenAI's for conversations.
    ChatCompletions,
    /// OpenAI's for raw prompts.
    Completions,
    /// OpenAI's newer one, of which nothing is stored here.
    Responses,
    /// Anthropic's.
    Messages,
}

impl Endpoint {
    /// With their paths.
    pub const ALL: &[(&str, Self)] = &[
        ("/v1/chat/completions", Self::ChatCompletions),
        ("/v1/completions", Self::Completions),
        ("/v1/responses", Self::Responses),
        ("/v1/messages", Self::Messages),
    ];

    pub(crate) fn reader(self) -> Read {
        match self {
            Self::ChatCompletions => chat::read,
            Self::Completions => completions::read,
            Self::Responses => responses::read,
            Self::Messages => messages::read,
        }
    }
}

pub(crate) type Read = fn(&mut Fields, &Service) -> Result<(Ask, Box<dyn Format>), Refusal>;

/// What a request wants, whichever format it came in.
pub(crate) struct Ask {
    pub input: Input,
    pub options: GenerateOptions,
    pub stop: Vec<String>,
    pub schema: Option<Value>,
    /// For each prompt.
    pub choices: usize,
    pub logprobs: Option<usize>,
    /// Whether the response repeats the prompt, with its log-probabilities if there are any.
    pub echoes: bool,
    pub is_streaming: bool,
    /// Whether thinking is told from the text even with no tools and no schema.
    pub is_sorted: bool,
}

pub(crate) enum Input {
    Chat(Conversation),
    Raw(Vec<Raw>),
}

pub(crate) enum Raw {
    Text(String),
    Tokens(Vec<u32>),
}

impl Ask {
    /// With what all formats share. `lengths` names the fields for the most tokens.
    fn new(
        input: Input,
        fields: &mut Fields,
        service: &Service,
        lengths: &[&str],
    ) -> Result<Self, Refusal> {
        let mut options = service.settings().options.clone();
        fields.sampling(&mut options, lengths)?;
        let (stop, schema, logprobs, echoes, is_streaming) = Default::default();
        Ok(Self {
            input,
            options,
            stop,
            schema,
            choices: 1,
            logprobs,
            echoes,
            is_streaming,
            is_sorted: true,
        })
    }

    /// The same, for a request that was meant for a server.
    fn served(
        input: Input,
        fields: &mut Fields,
        service: &Service,
        lengths: &[&str],
    ) -> Result<Self, Refusal> {
        fields.pass_over(&[
            "model",
            "user",
            "metadata",
            "store",
            "service_tier",
            "safety_identifier",
            "prompt_cache_key",
        ]);
        Ok(Self {
            is_streaming: fields.or_default("stream")?,
            ..Self::new(input, fields, service, lengths)?
        })
    }
}

/// What has happened to a choice. A part is its last one.
#[derive(Clone, Copy)]
pub(crate) enum News<'a> {
    /// Once, before all else.
    Begin,
    /// A part begins. A call is whole by then, and the next news has all its arguments.
    Open,
    Grow(&'a str),
    Close,
    Finish,
    /// Once, after all else.
    End,
}

pub(crate) trait Format: Send {
    fn whole(&self, state: &State) -> Value;

    fn frames(&mut self, state: &State, choice: usize, news: News) -> Vec<Frame>;

    fn failure(&mut self, refusal: &Refusal) -> Frame {
        Frame::unnamed(refusal.to_json())
    }
}

impl Frame {
    fn unnamed(data: impl ToString) -> Self {
        Self { event: None, data: data.to_string() }
    }

    /// In formats where `data` has the name too.
    fn named(event: &str, data: Value) -> Self {
        Self { event: Some(event.into()), data: merged(json!({ "type": event }), data).to_string() }
    }
}

/// The fields of two objects.
pub(crate) fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(all), Value::Object(more)) = (&mut first, second) {
        all.extend(more);
    }
    first
}
