//! Lays a conversation out as the model saw them in training.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use hub::ModelFiles;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use pretrained::read_text;
use regex::Regex;
use serde::Deserialize;

use super::bounded_jinja::BoundedTemplate;
use super::python_json::tojson;
use crate::Error;

const OWN_FILE: &str = "chat_template.jinja";

/// What a template is told beside the conversation: such as `bos_token`, and what the user has set.
pub(super) type Variables = BTreeMap<String, Value>;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
    fields: Vec<(String, serde_json::Value)>,
}

impl Message {
    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content.into())
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content.into())
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content.into())
    }

    /// What a tool gave back.
    pub fn tool(content: impl Into<String>) -> Self {
        Self::new("tool", content.into())
    }

    /// Tells the template more of this turn, such as its `tool_calls`.
    pub fn with_field(mut self, name: &str, value: serde_json::Value) -> Self {
        self.fields.push((name.into(), value));
        self
    }

    /// The text.
    pub fn content(&self) -> &str {
        &self.content
    }

    /// Whether these are instructions that come before the conversation.
    pub(crate) fn is_system(&self) -> bool {
        self.role == "system"
    }

    pub(super) fn with_content(&self, content: String) -> Self {
        Self { role: self.role, content, fields: self.fields.clone() }
    }

    fn new(role: &'static str, content: String) -> Self {
        Self { role, content, fields: Vec::new() }
    }

    fn to_jinja(&self) -> Value {
        let fields = self.fields.iter().map(|(name, value)| (&**name, jinja_value(value)));
        let usual = [("role", self.role.into()), ("content", self.content().into())];
        Value::from_pairs(usual.into_iter().chain(fields))
    }

    /// What it adds to a template's limits. Tools take more steps to write than text.
    fn weight(&self) -> usize {
        self.content.len()
            + self.fields.iter().map(|(_, it)| 16 * it.to_string().len()).sum::<usize>()
    }
}

pub(super) fn jinja_value(json: &serde_json::Value) -> Value {
    Value::deserialize(json).expect("a template's values can hold any JSON")
}

/// It is compiled only when used, so that a raw prompt works whatever the template holds.
pub(super) struct ChatTemplate {
    template: BoundedTemplate,
    path: PathBuf,
    has_system_role: OnceLock<bool>,
}

impl ChatTemplate {
    /// `settings` is `tokenizer_config.json`. A template in a file of its own goes before it.
    pub(super) fn read(
        files: &ModelFiles,
        settings: &serde_json::Value,
        settings_path: PathBuf,
    ) -> Result<Option<Self>, Error> {
        let entry = &settings["chat_template"];
        let default =
            entry.as_array().into_iter().flatten().find(|named| named["name"] == "default");
        let embedded = default.map_or(entry, |named| &named["template"]).as_str();
        let own_file =
            if embedded.is_some() { files.local(OWN_FILE) } else { files.find(OWN_FILE)? };
        let (source, path) = match (own_file, embedded) {
            (Some(path), _) => (read_text(&path)?, path),
            (None, Some(source)) => (source.to_owned(), settings_path),
            (None, None) => return Ok(None),
        };
        Ok(Some(Self::new(&source, path)))
    }

    pub(super) fn new(source: &str, path: PathBuf) -> Self {
        // Python's Jinja reads every kind of line end as a newline.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        // This tag only marks text for training, and is a scope of its own.
        let marks = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        let template = BoundedTemplate::new(marks.replace_all(&source, "${1}with${2}").into());
        Self { template, path, has_system_role: OnceLock::new() }
    }

    pub(super) fn mentions(&self, name: &str) -> bool {
        self.template.source.contains(name)
    }

    /// Not if it refuses instructions or drops them, where it takes a question alone.
    pub(super) fn has_system_role(&self, variables: &Variables) -> bool {
        *self.has_system_role.get_or_init(|| {
            let both = [Message::system("Be7brief"), Message::user("Why?")];
            let shows = |messages: &[Message]| {
                self.render_as_given(messages, variables)
                    .is_ok_and(|text| text.contains(messages[0].content()))
            };
            shows(&both) || !shows(&both[1..])
        })
    }

    /// Without a system role, instructions go before the first turn's text.
    pub(super) fn render(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<String, Error> {
        match messages {
            [system, first, rest @ ..]
                if system.is_system() && !self.has_system_role(variables) =>
            {
                let content = format!("{}\n\n{}", system.content, first.content);
                self.render_as_given(&[&[first.with_content(content)], rest].concat(), variables)
            }
            _ => self.render_as_given(messages, variables),
        }
    }

    fn render_as_given(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<String, Error> {
        // The limits must allow for long lists of tools too.
        let lens = messages.iter().map(Message::weight);
        let lens = Vec::from_iter(
            lens.chain(variables.values().map(|value| 16 * value.to_string().len())),
        );
        let usual = [
            ("messages", Value::from_iter(messages.iter().map(Message::to_jinja))),
            ("add_generation_prompt", true.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        let mut context = Variables::from(usual.map(|(name, value)| (name.into(), value)));
        context.extend(variables.clone());
        let jinja = environment().map_err(|error| error.to_string());
        jinja
            .and_then(|jinja| self.template.render(jinja, &context.into(), &lens))
            .map_err(|error| Error::file(&self.path, format!("the chat template fails: {error}")))
    }
}

/// With the settings and helpers that transformers gives a template.
fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_filter("tojson", tojson);
    // Templates ask this of `tools`, and Python cannot loop over none.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_function("raise_exception", |text: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, text))
    });
    jinja.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, jiff::Timestamp::now())
            .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    Ok(jinja)
}
