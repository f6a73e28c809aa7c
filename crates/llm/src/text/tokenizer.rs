//! A model's tokenizer, with its chat template and stop tokens.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hub::Hub;
use llguidance::ParserFactory;
use llguidance::toktrie::TokTrie;
use serde_json::{Map, Value};

use super::chat_template::{ChatTemplate, Variables, jinja_value};
use super::literal::Breaker;
use crate::files::Source;
use crate::{Error, Message};

/// Encoding takes up to a hundred times a text's size, so a long one is first counted in such pieces.
const PIECE_BYTES: usize = 64 << 10;
/// Far more tokens than a cut between two pieces can add.
const TOKENS_FOR_A_CUT: usize = 64;

/// What a special token's spelling begins with. No UTF-8 has this byte.
pub(super) const SPECIAL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

/// Turns text into a model's tokens.
pub struct Tokenizer {
    vocabulary: Box<dyn Vocabulary>,
    /// The file that it comes from.
    pub(super) path: PathBuf,
    /// The model's name, in place of a template that it lacks.
    template: Result<ChatTemplate, String>,
    variables: Variables,
    pub(super) stop_tokens: Vec<u32>,
    files: Vec<PathBuf>,
    context: Option<usize>,
    breaker: Option<Breaker>,
    /// These two take time to make, and most jobs need neither.
    spellings: OnceLock<Result<Vec<Vec<u8>>, String>>,
    pub(super) grammars: OnceLock<Result<ParserFactory, String>>,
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
    /// Each token's bytes. A special one has [`SPECIAL`] and its name.
    fn spellings(&self) -> Result<Vec<Vec<u8>>, Failure>;
    /// Starts to drop each [`BREAK`](super::literal::BREAK). Returns the texts that need one.
    fn drop_breaks(&mut self) -> Result<Vec<String>, Failure>;
}

impl Tokenizer {
    pub(super) fn new(
        vocabulary: impl Vocabulary + 'static,
        path: PathBuf,
        template: Result<ChatTemplate, String>,
        variables: Variables,
        stop_tokens: Vec<u32>,
        files: Vec<PathBuf>,
    ) -> Self {
        let (context, breaker, spellings, grammars) = Default::default();
        let vocabulary = Box::new(vocabulary);
        Self {
            vocabulary,
            path,
            template,
            variables,
            stop_tokens,
            files,
            context,
            breaker,
            spellings,
            grammars,
        }
    }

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

    /// Has the text of a special token stay text in a prompt or a message. Only the template can then
    /// write one.
    pub fn with_literal_text(mut self) -> Result<Self, Error> {
        let specials =
            self.vocabulary.drop_breaks().map_err(|error| Error::file(&self.path, error))?;
        let breaker = Breaker::new(&specials).map_err(|error| Error::file(&self.path, error))?;
        for special in &specials {
            if self.tokens_of(&breaker.apply(special), Kind::Chat)?
                == self.tokens_of(special, Kind::Chat)?
            {
                let problem =
                    format!("this tokenizer takes {special:.64} for a token wherever it stands");
                return Err(Error::option("literal_text", problem));
            }
        }
        Ok(Self { breaker: Some(breaker), ..self })
    }

    /// The files that it was read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The tokens of a raw prompt, with any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        match &self.breaker {
            Some(breaker) => self.tokens_of(&breaker.apply(text), Kind::Prompt),
            None => self.tokens_of(text, Kind::Prompt),
        }
    }

    /// The tokens of `text` alone: no special token is added, and none is recognised in it.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens_of(text, Kind::Plain)
    }

    /// The tokens of a conversation, up to where the assistant's next answer begins.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>, Error> {
        self.encode_rendered(&self.render_chat(messages)?)
    }

    /// The tokens of what a chat template has written.
    pub fn encode_rendered(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens_of(text, Kind::Chat)
    }

    /// The text of those tokens, as transformers makes it. Where the template has no
    /// [system role](Tokenizer::has_system_role), instructions go before the first turn's text.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String, Error> {
        self.render_chat_with(messages, &Map::new())
    }

    /// The same with further `variables`, such as `tools`, which go before the tokenizer's own.
    pub fn render_chat_with(
        &self,
        messages: &[Message],
        variables: &Map<String, Value>,
    ) -> Result<String, Error> {
        // A template may leave earlier turns out, but not the last.
        messages.last().map_or(Ok(()), |last| self.refuse_if_far_too_long(last.content()))?;
        let template = self.template.as_ref().map_err(|model| Error::Unsupported {
            model: model.clone(),
            what: "use in a chat: the model has no chat template".into(),
        })?;
        let mut all = self.variables.clone();
        all.extend(variables.iter().map(|(name, value)| (name.clone(), jinja_value(value))));
        let Some(breaker) = &self.breaker else { return template.render(messages, &all) };
        let broken = messages.iter().map(|it| it.with_content(breaker.apply(it.content())));
        template.render(&Vec::from_iter(broken), &all)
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

    /// The special token of this name, which leaves no trace in a text.
    pub fn special_token(&self, name: &str) -> Option<u32> {
        let &id = self.encode_rendered(name).ok()?.last()?;
        let is_named = || self.token_bytes(id).is_ok_and(|bytes| bytes == name.as_bytes());
        (self.decode(&[id]).ok()?.is_empty() && is_named()).then_some(id)
    }

    /// What a token stands for, which may be part of a character. A special one gives its name.
    pub fn token_bytes(&self, token: u32) -> Result<&[u8], Error> {
        let all = self.spellings().as_ref().map_err(|problem| Error::file(&self.path, problem))?;
        Ok(match all.get(token as usize).map_or(&[][..], Vec::as_slice) {
            [SPECIAL, name @ ..] if !name.is_empty() => name,
            bytes => bytes,
        })
    }

    pub(super) fn spellings(&self) -> &Result<Vec<Vec<u8>>, String> {
        self.spellings
            .get_or_init(|| self.vocabulary.spellings().map_err(|error| error.to_string()))
    }

    pub(crate) fn start_token(&self) -> Result<Option<u32>, Error> {
        Ok(self.encode("")?.first().copied())
    }

    pub(crate) fn is_stop(&self, token: u32) -> bool {
        self.stop_tokens.contains(&token)
    }

    /// Leaves out special tokens. What is not UTF-8 becomes U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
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
