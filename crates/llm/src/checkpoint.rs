//! A model on disk: in Hugging Face's layout, or as GGUF.

mod config;
mod config_json;
mod metadata;
mod source;
mod tensor;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use gguf::Gguf;
use hub::{Hub, ModelFiles};
use pretrained::Tensors;

pub(crate) use self::config::{Config, Family, RopeScaling};
pub(crate) use self::metadata::Metadata;
pub(crate) use self::source::Source;
pub(crate) use self::tensor::StoredTensor;
use crate::llama::{self, Wanted};
use crate::{Error, Tokenizer};

/// By their names in GGUF. Each has the shape that the configuration implies.
type ByName = BTreeMap<String, StoredTensor>;

/// A model whose files have been found and checked, but whose weights have not been read.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) source: Source,
    pub(crate) config: Config,
    tensors: ByName,
}

impl Checkpoint {
    /// Opens a GGUF file or any of its parts, a folder, a `.safetensors` file in such a folder, or
    /// a model of the hub: `owner/name`, or `owner/name/file.gguf`.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        let source = Source::find(hub, model.as_ref())?;
        let (config, tensors) = match &source {
            Source::Folder(files, weights) => open_folder(files, weights.as_deref())?,
            Source::Gguf(file) => open_gguf(file)?,
        };
        Ok(Self { source, config, tensors })
    }

    /// Reads the model's tokenizer and chat template. Only rank 0 needs them.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(&self.source)
    }

    /// The files of its configuration and its weights.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.source {
            Source::Folder(files, weights) => {
                files.found().into_iter().chain(weights.clone()).collect()
            }
            Source::Gguf(file) => file.paths().map(Into::into).collect(),
        }
    }

    /// The most tokens in a sequence that the model can run.
    pub fn max_context(&self) -> usize {
        self.config.max_context
    }

    pub(crate) fn tensor(&self, name: &str) -> &StoredTensor {
        &self.tensors[name]
    }

    /// Tells models apart, wherever they are stored and however they are sharded. It samples each
    /// tensor, as reading all of a large model on every rank would take minutes.
    pub(crate) fn fingerprint(&self) -> Result<u64, Error> {
        let mut hasher = DefaultHasher::new();
        format!("{:?}", self.config).hash(&mut hasher);
        self.tensors.values().try_for_each(|tensor| tensor.hash_samples(&mut hasher))?;
        Ok(hasher.finish())
    }
}

fn open_folder(files: &ModelFiles, weights: Option<&Path>) -> Result<(Config, ByName), Error> {
    let stored = weights.map(Tensors::in_file).transpose()?;
    // Before the weights, so that an unsupported model is not downloaded.
    let config = config_json::read(files)?;
    let mut stored = stored.map_or_else(|| Tensors::of_model(files), Ok)?;
    let tensors = collect(&config, |wanted| {
        Ok(StoredTensor::Safetensors(stored.take(&wanted.in_transformers)?))
    })?;
    Ok((config, tensors))
}

fn open_gguf(file: &Gguf) -> Result<(Config, ByName), Error> {
    let mut stored = BTreeMap::new();
    for tensor in file.tensors() {
        if let Some(twin) = stored.insert(tensor.name().to_owned(), tensor) {
            return Err(Error::file(
                file.path(),
                format!("there are two tensors {:.64}", twin.name()),
            ));
        }
    }
    let config = metadata::read(file, &mut stored)?;
    let tensors = collect(&config, |Wanted { name, .. }| {
        let missing = || Error::file(file.path(), format!("there is no tensor {name}"));
        let is_turned = name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight");
        let paired = (is_turned && config.family == Family::Llama).then_some(config.head_dim);
        StoredTensor::of_gguf(stored.remove(name).ok_or_else(missing)?, paired)
    })?;
    // Such as a bias. Without it the results would be wrong.
    if let Some(name) = stored.keys().next() {
        let what = format!("tensor {name:.64}, for which the architecture has no place");
        return Err(Error::Unsupported { model: file.path().display().to_string(), what });
    }
    Ok((config, tensors))
}

fn collect(
    config: &Config,
    mut take: impl FnMut(&Wanted) -> Result<StoredTensor, Error>,
) -> Result<ByName, Error> {
    let tensors = llama::wanted_tensors(config).map(|wanted| {
        let tensor = take(&wanted)?;
        tensor.check_shape(&wanted.shape).map(|()| (wanted.name, tensor))
    });
    tensors.collect()
}
