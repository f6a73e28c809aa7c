//! Turns what a request asks into the engine's requests.

mod job;
mod prompt;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use llm::{GenerateOptions, Grammar, Request, Tokenizer};
use serde_json::{Value, json};

pub use self::job::Job;
use self::prompt::Prepared;
use crate::answer::{Choice, Stamp, State};
use crate::conversation::Conversation;
use crate::dialect::{Dialect, Wanted};
use crate::fields::Fields;
use crate::formats::{self, Ask, Input, Read};
use crate::{Answer, Endpoint, Refusal};

const MOST_CHOICES: usize = 128;
/// Of a schema, and of all tools together, in bytes.
const LONGEST_SCHEMA: usize = 1 << 20;
/// Each takes up to a kilobyte while its response is written.
const MOST_LISTED_TOKENS: usize = 1 << 19;
const MOST_WARNINGS: usize = 100;

/// What holds for a request that does not say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The model's, in responses. A request may name any.
    pub name: String,
    /// How to sample.
    pub options: GenerateOptions,
    /// Instructions for a conversation that has none.
    pub system: Option<String>,
    /// This and the rest hold only for Convoy's own prompts. It continues a text without the chat template.
    pub raw: bool,
    /// Texts that end an answer.
    pub stop: Vec<String>,
    /// Lists each token's log-probability, and so many of the likeliest.
    pub logprobs: Option<usize>,
    /// A JSON schema that answers keep to.
    pub schema: Option<Value>,
}

/// One model, as requests see it. Any number of threads can use it at once.
pub struct Service {
    tokenizer: Arc<Tokenizer>,
    context: usize,
    settings: Settings,
    dialect: OnceLock<Dialect>,
    warn: Box<dyn Fn(&str) + Send + Sync>,
    warned: Mutex<HashSet<String>>,
}

impl Service {
    /// For a model that is planned with this `context`. `warn` gets each warning once.
    pub fn new(
        tokenizer: Tokenizer,
        context: usize,
        settings: Settings,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let (tokenizer, warn) = (Arc::new(tokenizer.for_context(context)), Box::new(warn));
        Self {
            tokenizer,
            context,
            settings,
            dialect: OnceLock::new(),
            warn,
            warned: Mutex::default(),
        }
    }

    /// For the engine.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// As they were given.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Fails if the settings have a schema that cannot be enforced. Ask before loading, to fail early.
    pub fn check_schema(&self) -> Result<(), Refusal> {
        self.settings.schema.iter().try_for_each(|schema| {
            check_size(schema)?;
            Ok(Grammar::new(&self.tokenizer, &Wanted::only_json(schema)).map(drop)?)
        })
    }

    /// This can take as long as encoding the prompt and compiling a schema do.
    pub fn accept(&self, endpoint: Endpoint, body: Value) -> Result<Job, Refusal> {
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.job(endpoint.reader(), body, Stamp { id: RandomState::new().hash_one(()), created })
    }

    /// A text as `convoy generate` takes it. The whole answer is one of its rows.
    pub fn accept_prompt(&self, text: String, is_streaming: bool) -> Result<Job, Refusal> {
        let mut job =
            self.job(formats::read_line, json!({ "prompt": text }), Stamp { id: 0, created: 0 })?;
        job.answer.is_streaming = is_streaming;
        if is_streaming {
            job.requests = job.requests.into_iter().map(Request::streaming).collect();
        }
        Ok(job)
    }

    pub(crate) fn job(&self, read: Read, body: Value, stamp: Stamp) -> Result<Job, Refusal> {
        let mut fields = Fields::new(body)?;
        let (mut ask, format) = read(&mut fields, self)?;
        let mut ignored = Vec::from_iter(fields.left_over().take(MOST_WARNINGS));
        let prompts = if let Input::Raw(prompts) = &ask.input { prompts.len() } else { 1 };
        if !(1..=MOST_CHOICES).contains(&prompts.saturating_mul(ask.choices)) {
            return Err(Refusal::of_field(
                "n",
                format!("a request has 1 to {MOST_CHOICES} choices, over all its prompts"),
            ));
        }
        ask.schema.iter().try_for_each(check_size)?;
        let most_calls = if let Input::Chat(Conversation { is_serial: true, .. }) = ask.input {
            1
        } else {
            usize::MAX
        };
        let prompts = match std::mem::replace(&mut ask.input, Input::Raw(Vec::new())) {
            Input::Chat(conversation) => {
                vec![self.prepare_chat(conversation, &ask, &mut ignored)?]
            }
            Input::Raw(prompts) => prompts
                .into_iter()
                .map(|it| self.prepare_raw(it, &ask))
                .collect::<Result<_, _>>()?,
        };
        self.check_logprobs(&ask, &prompts)?;

        let (mut requests, mut choices) = (Vec::new(), Vec::new());
        for prompt in &prompts {
            let grammar =
                prompt.lark.as_ref().map(|lark| Grammar::new(&self.tokenizer, lark)).transpose()?;
            for number in 0..ask.choices {
                requests.push(self.request(prompt, &ask, number, grammar.clone()));
                choices.push(Choice::new(prompt.tokens.clone(), prompt.reader.clone()));
            }
            if self.tokenizer.starts_twice(&prompt.tokens) {
                self.warn(
                    "a prompt has its start token twice, as one is added for you; leave yours out",
                );
            }
        }
        ignored.iter().for_each(|name| self.warn_of_field(name));
        let (tokenizer, model) = (self.tokenizer.clone(), self.settings.name.clone());
        let state = State { tokenizer, model, stamp, choices, choices_of_prompt: ask.choices };
        Ok(Job {
            requests,
            answer: Answer { state, format, is_streaming: ask.is_streaming, most_calls },
            ignored,
        })
    }

    pub(crate) fn warn_of_field(&self, name: &str) {
        self.warn(&format!("the field {:?} has no effect", format!("{name:.64}")));
    }

    fn warn(&self, warning: &str) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.len() < MOST_WARNINGS && warned.insert(warning.into()) {
            (self.warn)(warning);
        }
    }

    /// Only when it is needed, as it runs the template.
    fn dialect(&self) -> &Dialect {
        self.dialect.get_or_init(|| Dialect::of(&self.tokenizer))
    }

    fn check_logprobs(&self, ask: &Ask, prompts: &[Prepared]) -> Result<(), Refusal> {
        let Some(top) = ask.logprobs else { return Ok(()) };
        self.tokenizer.token_bytes(0)?;
        let scored = |len: usize| {
            ask.options.max_tokens.min(self.context + 1 - len) + if ask.echoes { len } else { 0 }
        };
        let listed = prompts.iter().map(|it| scored(it.tokens.len())).sum::<usize>()
            * ask.choices
            * (top + 1);
        if listed > MOST_LISTED_TOKENS {
            let problem = format!(
                "this could list {listed} tokens, and the limit is {MOST_LISTED_TOKENS}; lower max_tokens"
            );
            return Err(Refusal::of_field("logprobs", problem));
        }
        Ok(())
    }

    fn request(
        &self,
        prompt: &Prepared,
        ask: &Ask,
        number: usize,
        grammar: Option<Grammar>,
    ) -> Request {
        let mut options = ask.options.clone();
        options.seed = options.seed.map(|seed| seed.wrapping_add(number as u64));
        let mut request = Request::new(prompt.tokens.clone(), &options);
        request = ask.stop.iter().fold(request, Request::with_stop_text);
        request = grammar.into_iter().fold(request, Request::with_grammar);
        if prompt.reader.is_some() {
            request = self
                .dialect()
                .specials
                .iter()
                .fold(request, |it, &(id, mark)| it.showing(id, mark));
        }
        if let Some(top) = ask.logprobs {
            request =
                if ask.echoes { request.scoring_prompt() } else { request }.with_logprobs(top);
        }
        if ask.is_streaming { request.streaming() } else { request }
    }
}

fn check_size(schema: &Value) -> Result<(), Refusal> {
    match schema {
        Value::Object(_) if schema.to_string().len() <= LONGEST_SCHEMA => Ok(()),
        _ => Err(Refusal::new(
            400,
            format_args!("a schema is a JSON object of at most {LONGEST_SCHEMA} bytes"),
        )),
    }
}
