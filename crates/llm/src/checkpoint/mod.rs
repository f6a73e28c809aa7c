//! A model on disk, in Hugging Face's layout.

mod config;
pub(crate) mod small_file;
mod tensor_file;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use hub::{Hub, ModelFiles};
use serde::Deserialize;

pub(crate) use self::config::{Config, RopeScaling};
pub(crate) use self::tensor_file::StoredTensor;
use crate::{Error, Tokenizer, llama};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A model whose files have been found and checked, but whose weights have not been read.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) files: ModelFiles,
    pub(crate) config: Config,
    /// The tensors that the architecture uses, each of the shape that the configuration implies.
    tensors: BTreeMap<String, StoredTensor>,
}

impl Checkpoint {
    /// Opens a folder, a `.safetensors` file in such a folder, or a model of the hub by its name.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        let model = model.as_ref();
        let (files, single_file) = match model.parent().filter(|_| model.is_file()) {
            Some(folder) => (ModelFiles::in_folder(Path::new(".").join(folder)), Some(model)),
            None => (hub.model(model)?, None),
        };
        let mut stored = single_file.map(tensor_file::open).transpose()?.unwrap_or_default();
        // Before the weights, so that an unsupported model is not downloaded.
        let config = Config::read(&files)?;
        let (listing, paths) = match single_file {
            Some(path) => (path.to_owned(), Vec::new()),
            None => weight_files(&files)?,
        };
        for path in paths {
            stored.append(&mut tensor_file::open(&path)?);
        }
        let tensors = llama::tensor_shapes(&config).map(|(name, shape)| {
            let missing = || Error::file(&listing, format!("there is no tensor {name}"));
            let tensor = stored.remove(&name).ok_or_else(missing)?;
            tensor.check(&shape).map(|()| (name, tensor))
        });
        Ok(Self { tensors: tensors.collect::<Result<_, _>>()?, files, config })
    }

    /// Reads the model's tokenizer and chat template. Only rank 0 needs them.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(&self.files, &self.config)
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

/// The file that lists the tensors, and the files that hold them.
fn weight_files(files: &ModelFiles) -> Result<(PathBuf, Vec<PathBuf>), Error> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    // What is on disk comes first, so that a cached model needs no network.
    let index = if files.local(WHOLE).is_some() { None } else { files.find(INDEX)? };
    let Some(index) = index else {
        return Ok(files.require(WHOLE).map(|path| (path.clone(), vec![path]))?);
    };
    let shards =
        BTreeSet::from_iter(small_file::read_json::<Index>(&index)?.weight_map.into_values());
    Ok((index, shards.iter().map(|shard| files.require(shard)).collect::<Result<_, _>>()?))
}
