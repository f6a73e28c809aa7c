//! Lays a conversation out as the model saw them in training.

use std::path::PathBuf;

use hub::ModelFiles;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use pretrained::read_text;

use super::bounded_jinja::BoundedTemplate;
use crate::Error;

const OWN_FILE: &str = "chat_template.jinja";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }

    /// The text.
    pub fn content(&self) -> &str {
        &self.content
    }

    /// Whether these are instructions that come before the conversation.
    pub(crate) fn is_system(&self) -> bool {
        self.role == "system"
    }
}

/// It is compiled only when used, so that a raw prompt works whatever the template holds.
pub(super) struct ChatTemplate {
    template: BoundedTemplate,
    path: PathBuf,
    /// Such as `bos_token`.
    special_tokens: Vec<(String, String)>,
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
        let entries = settings.as_object().into_iter().flatten();
        let special_tokens = entries
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| Some((name.clone(), special_token(token)?.to_owned())));
        Ok(Some(Self::new(&source, path, special_tokens.collect())))
    }

    pub(super) fn new(source: &str, path: PathBuf, special_tokens: Vec<(String, String)>) -> Self {
        // Python's Jinja reads every kind of line end as a newline.
        let template = BoundedTemplate::new(source.replace("\r\n", "\n").replace('\r', "\n"));
        Self { template, path, special_tokens }
    }

    pub(super) fn render(&self, messages: &[Message]) -> Result<String, Error> {
        let turn = |message: &Message| context!(role => message.role, content => message.content());
        let lens = Vec::from_iter(messages.iter().map(|message| message.content.len()));
        let messages = Value::from_iter(messages.iter().map(turn));
        let context = context!(messages, add_generation_prompt => true);
        let jinja = self.environment().map_err(|error| error.to_string());
        jinja
            .and_then(|jinja| self.template.render(jinja, &context, &lens))
            .map_err(|error| Error::file(&self.path, format!("the chat template fails: {error}")))
    }

    /// With the settings and helpers that transformers gives a template.
    fn environment(&self) -> Result<Environment<'static>, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |text: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, text))
        });
        jinja.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, jiff::Timestamp::now()).map_err(|error| {
                minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string())
            })
        });
        for (name, token) in &self.special_tokens {
            jinja.add_global(name.clone(), token.as_str());
        }
        Ok(jinja)
    }
}

/// A special token is given as its text, or as an object that holds the text.
pub(super) fn special_token(entry: &serde_json::Value) -> Option<&str> {
    entry.as_str().or(entry["content"].as_str())
}
