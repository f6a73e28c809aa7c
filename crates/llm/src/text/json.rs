//! A tokenizer in Hugging Face's files.

use hub::ModelFiles;
use pretrained::read_json;
use serde_json::Value;

use super::chat_template::{ChatTemplate, special_token};
use super::tokenizer::{Failure, Kind, Vocabulary};
use crate::{Error, Tokenizer};

pub(super) fn read(files: &ModelFiles) -> Result<Tokenizer, Error> {
    let path = files.require("tokenizer.json")?;
    let mut inner: tokenizers::Tokenizer = read_json(&path)?;
    // Some files keep these from training, and they would silently change a prompt.
    inner.with_padding(None).with_truncation(None).map_err(|error| Error::file(&path, error))?;

    let optional = |name| -> Result<_, Error> {
        files
            .find(name)?
            .map_or(Ok(Default::default()), |path| Ok((read_json::<Value>(&path)?, path)))
    };
    let (settings, settings_path) = optional("tokenizer_config.json")?;
    let configs = [optional("config.json")?.0, optional("generation_config.json")?.0];
    let listed = configs.iter().map(|config| &config["eos_token_id"]).flat_map(|ids| {
        let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
        ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok())
    });
    let named = special_token(&settings["eos_token"]).and_then(|token| inner.token_to_id(token));
    Ok(Tokenizer {
        stop_tokens: listed.chain(named).collect(),
        template: ChatTemplate::read(files, &settings, settings_path)?.ok_or(files.to_string()),
        vocabulary: Box::new(Json { inner, plain: Default::default() }),
        path,
        files: files.found(),
        context: None,
    })
}

struct Json {
    inner: tokenizers::Tokenizer,
    /// Whether special tokens are recognised is a setting of the whole tokenizer.
    plain: std::sync::OnceLock<tokenizers::Tokenizer>,
}

impl Vocabulary for Json {
    fn encode(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Failure> {
        let tokenizer = match kind {
            Kind::Plain => self.plain.get_or_init(|| {
                let mut plain = self.inner.clone();
                plain.set_encode_special_tokens(true);
                plain
            }),
            Kind::Prompt | Kind::Chat => &self.inner,
        };
        Ok(tokenizer.encode_fast(text, kind == Kind::Prompt)?.get_ids().to_vec())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String, Failure> {
        self.inner.decode(tokens, true)
    }
}
