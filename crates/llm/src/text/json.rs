//! A tokenizer in Hugging Face's files.

use hub::ModelFiles;
use pretrained::read_json;
use serde_json::{Value, json};
use tokenizers::normalizers::{Replace, Sequence};

use super::chat_template::ChatTemplate;
use super::literal::BREAK;
use super::tokenizer::{Failure, Kind, Vocabulary};
use crate::{Error, Tokenizer};

pub(super) fn read(files: &ModelFiles) -> Result<Tokenizer, Error> {
    let path = files.require("tokenizer.json")?;
    let mut inner: tokenizers::Tokenizer = read_json(&path)?;
    // Some files keep these from training, and they would silently change a prompt.
    inner.with_padding(None).with_truncation(None).map_err(|error| Error::file(&path, error))?;
    let mut splitting = serde_json::to_value(inner.get_pre_tokenizer())
        .map_err(|error| Error::file(&path, error))?;
    allow_long_spaces(&mut splitting);
    let splitting: Option<tokenizers::PreTokenizerWrapper> =
        serde_json::from_value(splitting).map_err(|error| Error::file(&path, error))?;
    inner.with_pre_tokenizer(splitting);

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
    let entries =
        settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let variables =
        entries.filter_map(|(name, token)| Some((name.clone(), special_token(token)?.into())));
    let (variables, stop_tokens) = (variables.collect(), listed.chain(named).collect());
    let template = ChatTemplate::read(files, &settings, settings_path)?.ok_or(files.to_string());
    let vocabulary = Json { inner, plain: Default::default() };
    Ok(Tokenizer::new(vocabulary, path, template, variables, stop_tokens, files.found()))
}

/// A special token is given as its text, or as an object that holds the text.
fn special_token(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry["content"].as_str())
}

/// The engine for patterns that look ahead keeps a way back for each space of a run. At a million it gives up,
/// in silence. The same words come of a pattern that takes the spaces in strides.
fn allow_long_spaces(splitting: &mut Value) {
    const SPACES: &str = r"\s+(?!\S)";
    const IN_STRIDES: &str = r"(?:\s{512})*\s{1,512}(?!\S)";
    // What `ByteLevel` has built in.
    const GPT_2: &str = r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

    if splitting["type"] == "ByteLevel"
        && splitting["use_regex"] == true
        && splitting["add_prefix_space"] == false
    {
        splitting["use_regex"] = false.into();
        let words = json!({ "type": "Split", "pattern": { "Regex": GPT_2 }, "behavior": "Isolated", "invert": false });
        *splitting = json!({ "type": "Sequence", "pretokenizers": [words, splitting] });
    }
    if let Some(Value::String(pattern)) = splitting.pointer_mut("/pattern/Regex") {
        *pattern = pattern.replace(&format!("|{SPACES}"), &format!("|{IN_STRIDES}"));
    }
    if let Some(Value::Array(steps)) = splitting.get_mut("pretokenizers") {
        steps.iter_mut().for_each(allow_long_spaces);
    }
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

    fn spellings(&self) -> Result<Vec<Vec<u8>>, Failure> {
        let json = serde_json::to_value(&self.inner)?;
        // It panics at a token that only begins like that of a byte.
        let read = || llguidance::token_bytes_from_tokenizer_json(&json);
        Ok(std::panic::catch_unwind(read).map_err(|_| "a byte's token is misspelt")??)
    }

    fn drop_breaks(&mut self) -> Result<Vec<String>, Failure> {
        let steps = [Replace::new(BREAK, "")?.into()]
            .into_iter()
            .chain(self.inner.get_normalizer().cloned());
        self.inner.with_normalizer(Some(Sequence::new(steps.collect())))?;
        let added = self.inner.get_added_tokens_decoder().into_values();
        Ok(added.filter(|token| token.special).map(|token| token.content).collect())
    }
}
