//! A model's settings, from `config.json` or from a GGUF file's metadata.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use gguf::Gguf;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Error;

/// A setting's or a tensor's name in GGUF, and in transformers. An empty one is never found. In
/// `config.json`, a slash leads into a table.
pub(crate) type Name = [&'static str; 2];

pub(crate) enum Settings<'a> {
    Json { model: String, path: PathBuf, table: Value, is_multimodal: bool },
    Gguf { file: &'a Gguf, architecture: &'a str },
}

impl Settings<'_> {
    /// Those of the text model, if the checkpoint has more.
    pub fn of_folder(files: &hub::ModelFiles) -> Result<Self, Error> {
        let path = files.require("config.json")?;
        let mut table: Map<String, Value> = pretrained::read_json(&path)?;
        let text = table.get("text_config").and_then(Value::as_object).cloned();
        let is_multimodal = text.is_some();
        if let Some(mut text) = text {
            text.extend(table.remove_entry("quantization_config"));
            table = text;
        }
        Ok(Self::Json { model: files.to_string(), path, table: table.into(), is_multimodal })
    }

    /// Adds what transformers takes for granted where `config.json` is silent, from a table in JSON.
    pub fn assume(&mut self, defaults: &str) {
        let defaults: Map<_, _> = serde_json::from_str(defaults).expect("the defaults are a table");
        if let Self::Json { table: Value::Object(table), .. } = self {
            defaults.into_iter().for_each(|(key, value)| _ = table.entry(key).or_insert(value));
        }
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self, Self::Gguf { .. })
    }

    /// In a GGUF file, some settings only show by such a tensor.
    pub fn tensor(&self, name: &str) -> Option<gguf::Tensor> {
        let Self::Gguf { file, .. } = self else { return None };
        file.tensors().find(|tensor| tensor.name() == name)
    }

    /// A null counts as missing.
    pub fn optional<T: DeserializeOwned>(&self, name: [&str; 2]) -> Result<Option<T>, Error> {
        let value = match self {
            Self::Json { table, .. } => table.pointer(&format!("/{}", name[1])).cloned(),
            Self::Gguf { file, .. } => file.get(&self.spell(name)).map(|value| as_json(&value)),
        };
        let value = value.filter(|value| !value.is_null()).map(serde_json::from_value).transpose();
        value.map_err(|error| {
            self.error(name, format!("has a wrong type or value: {:.100}", error.to_string()))
        })
    }

    pub fn required<T: DeserializeOwned>(&self, name: [&str; 2]) -> Result<T, Error> {
        self.optional(name)?.ok_or_else(|| self.error(name, "is missing"))
    }

    /// Counts are 32 bits wide, so that their products cannot overflow.
    pub fn optional_count(&self, name: [&str; 2]) -> Result<Option<usize>, Error> {
        Ok(self.optional(name)?.map(|count: NonZeroU32| count.get() as usize))
    }

    pub fn count(&self, name: [&str; 2]) -> Result<usize, Error> {
        self.optional_count(name)?.ok_or_else(|| self.error(name, "is missing"))
    }

    /// For a count that may be 0, as it is if it is missing.
    pub fn count_or_zero(&self, name: [&str; 2]) -> Result<usize, Error> {
        Ok(self.optional::<u32>(name)?.unwrap_or(0) as usize)
    }

    /// For a count that may be a list, with one for each layer.
    pub fn count_of_layer(&self, name: [&str; 2], layer: usize) -> Result<Option<usize>, Error> {
        let Ok(Some(list)) = self.optional::<Vec<NonZeroU32>>(name) else {
            return self.optional_count(name);
        };
        let own = list.get(layer).ok_or_else(|| self.error(name, "has too few layers"))?;
        Ok(Some(own.get() as usize))
    }

    pub fn positive(&self, name: [&str; 2]) -> Result<Option<f64>, Error> {
        match self.optional::<f64>(name)? {
            Some(number @ ..=0.0) => Err(self.error(name, format!("({number}) must be positive"))),
            number => Ok(number),
        }
    }

    /// As the file has it.
    pub fn spell(&self, [in_gguf, in_json]: [&str; 2]) -> String {
        match self {
            Self::Json { .. } => in_json.replace('/', "."),
            Self::Gguf { architecture, .. } => format!("{architecture}.{in_gguf}"),
        }
    }

    pub fn error(&self, name: [&str; 2], problem: impl Display) -> Error {
        Error::file(self.path(), format!("{} {problem}", self.spell(name)))
    }

    pub fn unsupported(&self, what: String) -> Error {
        let model = match self {
            Self::Json { model, .. } => model.clone(),
            Self::Gguf { .. } => self.path().display().to_string(),
        };
        Error::Unsupported { model, what }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Json { path, .. } => path,
            Self::Gguf { file, .. } => file.path(),
        }
    }
}

/// What JSON cannot hold becomes a text, which no setting takes for a number.
fn as_json(value: &gguf::Value) -> Value {
    let plain = |value: &gguf::Value| {
        let number = || value.as_f64().filter(|it| it.is_finite()).map(Value::from);
        let found = value.as_integer::<i64>().map(Value::from).or_else(number);
        found
            .or(value.as_bool().map(Value::from))
            .unwrap_or(value.as_str().unwrap_or("no number").into())
    };
    // Nothing has more entries than layers, and a damaged file must not fill the memory.
    value
        .as_array()
        .map_or_else(|| plain(value), |all| all.take(1 << 16).map(|it| plain(&it)).collect())
}
