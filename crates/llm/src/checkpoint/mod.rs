//! A model on disk, in Hugging Face's layout.

mod config;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use hub::{Hub, ModelFiles};
use pretrained::{Tensor, Tensors};

pub(crate) use self::config::{Config, RopeScaling};
use crate::{Error, Tokenizer, llama};

/// A model whose files have been found and checked, but whose weights have not been read.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) files: ModelFiles,
    pub(crate) config: Config,
    /// The tensors that the architecture uses, each of the shape that the configuration implies.
    tensors: BTreeMap<String, Tensor>,
}

impl Checkpoint {
    /// Opens a folder, a `.safetensors` file in such a folder, or a model of the hub by its name.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        let model = model.as_ref();
        let (files, single_file) = match model.parent().filter(|_| model.is_file()) {
            Some(folder) => (ModelFiles::in_folder(Path::new(".").join(folder)), Some(model)),
            None => (hub.model(model)?, None),
        };
        let stored = single_file.map(Tensors::in_file).transpose()?;
        // Before the weights, so that an unsupported model is not downloaded.
        let config = Config::read(&files)?;
        let mut stored = stored.map_or_else(|| Tensors::of_model(&files), Ok)?;
        let tensors = llama::tensor_shapes(&config).map(|(name, shape)| {
            let tensor = stored.take(&name)?;
            match tensor.shape() {
                actual if actual == shape => Ok((name, tensor)),
                actual => Err(tensor
                    .error(format!("has the shape {actual:?}, but config.json implies {shape:?}"))),
            }
        });
        Ok(Self { tensors: tensors.collect::<Result<_, _>>()?, files, config })
    }

    /// Reads the model's tokenizer and chat template. Only rank 0 needs them.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(&self.files, &self.config)
    }

    pub(crate) fn tensor(&self, name: &str) -> &Tensor {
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
