//! A model's tokenizer, with its chat template and stop tokens.

use std::path::PathBuf;

use hub::ModelFiles;
use serde_json::Value;

use super::chat_template::{ChatTemplate, special_token};
use crate::checkpoint::Config;
use crate::{Error, Message};
use pretrained::read_json;

/// Turns text into a model's tokens. It comes from [`Checkpoint::tokenizer`].
///
/// [`Checkpoint::tokenizer`]: crate::Checkpoint::tokenizer
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    path: PathBuf,
    /// The model's name, in place of a template that it lacks.
    template: Result<ChatTemplate, String>,
    stop_tokens: Vec<u32>,
}

impl Tokenizer {
    pub(crate) fn read(files: &ModelFiles, config: &Config) -> Result<Self, Error> {
        let path = files.require("tokenizer.json")?;
        let mut inner: tokenizers::Tokenizer = read_json(&path)?;
        // Some files keep these from training, and they would silently change a prompt.
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(|error| Error::file(&path, error))?;

        let optional = |name| -> Result<_, Error> {
            files
                .find(name)?
                .map_or(Ok(Default::default()), |path| Ok((read_json::<Value>(&path)?, path)))
        };
        let (settings, settings_path) = optional("tokenizer_config.json")?;
        let (generation, _) = optional("generation_config.json")?;

        let listed =
            [&config.stop_tokens, &generation["eos_token_id"]].into_iter().flat_map(|ids| {
                let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
                ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok())
            });
        let named =
            special_token(&settings["eos_token"]).and_then(|token| inner.token_to_id(token));
        Ok(Self {
            stop_tokens: listed.chain(named).collect(),
            template: ChatTemplate::read(files, &settings, settings_path)?.ok_or(files.to_string()),
            inner,
            path,
        })
    }

    /// The tokens of a raw prompt, with any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens_of(text, true)
    }

    /// The tokens of a conversation, up to where the assistant's next answer begins.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>, Error> {
        let template = self.template.as_ref().map_err(|model| Error::Unsupported {
            model: model.clone(),
            what: "use in a chat: the model has no chat template".into(),
        })?;
        // The template writes the start token itself.
        self.tokens_of(&template.render(messages)?, false)
    }

    /// Whether [`Tokenizer::encode_chat`] can work. A base model has no template.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_ok()
    }

    pub(crate) fn is_stop(&self, token: u32) -> bool {
        self.stop_tokens.contains(&token)
    }

    pub(super) fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        self.inner.decode(tokens, true).map_err(|error| Error::file(&self.path, error))
    }

    fn tokens_of(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        let encoding = self.inner.encode_fast(text, add_special_tokens);
        Ok(encoding.map_err(|error| Error::file(&self.path, error))?.get_ids().to_vec())
    }
}
