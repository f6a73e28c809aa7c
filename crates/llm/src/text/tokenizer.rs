//! A model's tokenizer, with its chat template and stop tokens.

use std::path::{Path, PathBuf};

use hub::Hub;

use super::chat_template::{ChatTemplate, Variables};
use crate::files::Source;
use crate::{Error, Message};

/// Encoding takes up to a hundred times a text's size, so a long one is first counted in such pieces.
const PIECE_BYTES: usize = 64 << 10;
/// Far more tokens than a cut between two pieces can add.
const TOKENS_FOR_A_CUT: usize = 64;

/// Turns text into a model's tokens.
pub struct Tokenizer {
    pub(super) vocabulary: Box<dyn Vocabulary>,
    /// The file that it comes from.
    pub(super) path: PathBuf,
    /// The model's name, in place of a template that it lacks.
    pub(super) template: Result<ChatTemplate, String>,
    pub(super) variables: Variables,
    pub(super) stop_tokens: Vec<u32>,
    pub(super) files: Vec<PathBuf>,
    pub(super) context: Option<usize>,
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
        Self::read(&Source::find(hub, model.as_ref(), super::vet)?)
    }

    pub(crate) fn read(source: &Source) -> Result<Self, Error> {
        match source {
            Source::Folder(files, _) => super::json::read(files),
            Source::Gguf(file) => super::gguf::read(file),
        }
    }

    /// Has a prompt that is far too long for this `context` refused before it takes much memory.
    pub fn for_context(self, context: usize) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Takes the chat template from a file of Jinja, in the place of the model's own.
    pub fn with_chat_template(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        self.template = Ok(ChatTemplate::new(&pretrained::read_text(path)?, path.into()));
        self.files.push(path.into());
        Ok(self)
    }

    /// Tells the chat template one more thing, such as `enable_thinking` or `tools`. The value is in JSON.
    pub fn with_template_variable(mut self, name: &str, json: &str) -> Result<Self, Error> {
        let refuse = |problem| Error::option("template_var", problem);
        if name == "messages" {
            return Err(refuse("messages come from the conversation".into()));
        }
        let value = serde_json::from_str(json).map_err(|error| {
            refuse(format!("{name:.64} is no JSON, in which a text has double quotes: {error}"))
        })?;
        self.variables.insert(name.into(), value);
        Ok(self)
    }

    /// The files that it was read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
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
        // A template may leave earlier turns out, but not the last.
        messages.last().map_or(Ok(()), |last| self.refuse_if_far_too_long(last.content()))?;
        self.tokens_of(&self.render_chat(messages)?, Kind::Chat)
    }

    /// The text of those tokens, as transformers makes it. Where the template has no
    /// [system role](Tokenizer::has_system_role), instructions go before the first turn's text.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String, Error> {
        let template = self.template.as_ref().map_err(|model| Error::Unsupported {
            model: model.clone(),
            what: "use in a chat: the model has no chat template".into(),
        })?;
        template.render(messages, &self.variables)
    }

    /// False if the chat template refuses instructions, or drops them.
    pub fn has_system_role(&self) -> bool {
        self.template.as_ref().map_or(true, |template| template.has_system_role(&self.variables))
    }

    /// Whether the chat template has this name anywhere. If not, such a variable has no effect.
    pub fn template_mentions(&self, name: &str) -> bool {
        self.template.as_ref().is_ok_and(|template| template.mentions(name))
    }

    /// Whether a raw prompt had the start token, and so got a second one from [`Tokenizer::encode`].
    pub fn starts_twice(&self, tokens: &[u32]) -> bool {
        matches!(tokens, &[first, second, ..] if first == second && self.start_token().is_ok_and(|it| it == Some(first)))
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

    pub(crate) fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        self.vocabulary.decode(tokens).map_err(|error| Error::file(&self.path, error))
    }

    fn tokens_of(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Error> {
        if kind != Kind::Plain {
            self.refuse_if_far_too_long(text)?;
        }
        self.vocabulary.encode(text, kind).map_err(|error| Error::file(&self.path, error))
    }

    fn refuse_if_far_too_long(&self, text: &str) -> Result<(), Error> {
        let Some(context) = self.context else { return Ok(()) };
        let (mut rest, mut at_least) = (text, 0);
        while rest.len() > PIECE_BYTES {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            at_least += self.tokens_of(piece, Kind::Chat)?.len().saturating_sub(TOKENS_FOR_A_CUT);
            if at_least > context {
                return Err(Error::PromptFarTooLong { bytes: text.len(), context });
            }
        }
        Ok(())
    }
}
