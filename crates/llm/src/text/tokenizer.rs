//! A model's tokenizer, with its chat template and stop tokens.

use std::path::{Path, PathBuf};

use hub::Hub;

use super::chat_template::ChatTemplate;
use crate::checkpoint::Source;
use crate::{Error, Message};

/// Turns text into a model's tokens.
pub struct Tokenizer {
    pub(super) vocabulary: Box<dyn Vocabulary>,
    /// The file that it comes from.
    pub(super) path: PathBuf,
    /// The model's name, in place of a template that it lacks.
    pub(super) template: Result<ChatTemplate, String>,
    pub(super) stop_tokens: Vec<u32>,
}

/// What a text is, which decides about its special tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Special tokens are recognised, and any start token is added.
    Prompt,
    /// They are recognised, and the template has written the start token.
    Chat,
    /// They are neither recognised nor added.
    Plain,
}

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Vocabulary: Send + Sync {
    fn encode(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Failure>;
    /// Leaves out special tokens. What is not UTF-8 becomes U+FFFD.
    fn decode(&self, tokens: &[u32]) -> Result<String, Failure>;
}

impl Tokenizer {
    /// The tokenizer of any model that [`Checkpoint::open`](crate::Checkpoint::open) finds, even
    /// one that has no weights or cannot be run.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(&Source::find(hub, model.as_ref())?)
    }

    pub(crate) fn read(source: &Source) -> Result<Self, Error> {
        match source {
            Source::Folder(files, _) => super::json::read(files),
            Source::Gguf(file) => super::gguf::read(file),
        }
    }

    /// The tokens of a raw prompt, with any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens_of(text, Kind::Prompt)
    }

    /// The tokens of `text` alone: no special token is added, and none is recognised in it.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens_of(text, Kind::Plain)
    }

    /// The tokens of a conversation, up to where the assistant's next answer begins.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>, Error> {
        let template = self.template.as_ref().map_err(|model| Error::Unsupported {
            model: model.clone(),
            what: "use in a chat: the model has no chat template".into(),
        })?;
        self.tokens_of(&template.render(messages)?, Kind::Chat)
    }

    /// Whether [`Tokenizer::encode_chat`] can work. A base model has no template.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_ok()
    }

    pub(crate) fn start_token(&self) -> Result<Option<u32>, Error> {
        Ok(self.encode("")?.first().copied())
    }

    pub(crate) fn is_stop(&self, token: u32) -> bool {
        self.stop_tokens.contains(&token)
    }

    pub(super) fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        self.vocabulary.decode(tokens).map_err(|error| Error::file(&self.path, error))
    }

    fn tokens_of(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Error> {
        self.vocabulary.encode(text, kind).map_err(|error| Error::file(&self.path, error))
    }
}
