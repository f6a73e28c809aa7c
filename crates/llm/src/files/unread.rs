//! The tensors of a model's files, until its architecture has taken them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gguf::Gguf;
use pretrained::Tensors;

use super::StoredTensor;
use crate::Error;

/// Leaving these unread changes no result: RoPE's frequencies, which the configuration gives too.
const HARMLESS_ENDS: &[&str] = &[
    "rotary_emb.inv_freq",
    "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
    "attn_rot_embd",
    "rope_freqs.weight",
];
/// Nor do the parts of a vision tower, for text.
const HARMLESS_STARTS: &[&str] =
    &["vision_tower.", "vision_model.", "visual.", "multi_modal_projector.", "v.", "mm."];

/// A tensor that an architecture reads.
pub(crate) struct Wanted {
    /// In GGUF.
    pub name: String,
    pub in_transformers: String,
    pub shape: Vec<usize>,
    /// The length of a head, if GGUF has the rows that RoPE pairs side by side.
    pub paired: Option<usize>,
}

pub(crate) enum Unread {
    Safetensors(Tensors),
    Gguf(PathBuf, BTreeMap<String, gguf::Tensor>),
}

impl Unread {
    pub fn of_gguf(file: &Gguf) -> Result<Self, Error> {
        let mut by_name = BTreeMap::new();
        for tensor in file.tensors() {
            if let Some(twin) = by_name.insert(tensor.name().to_owned(), tensor) {
                let problem = format!("there are two tensors {:.64}", twin.name());
                return Err(Error::file(file.path(), problem));
            }
        }
        Ok(Self::Gguf(file.path().into(), by_name))
    }

    /// Fails unless the tensor is there, in its shape and of a type that can be run.
    pub fn take(&mut self, wanted: &Wanted) -> Result<StoredTensor, Error> {
        let tensor = match self {
            Self::Safetensors(tensors) => {
                StoredTensor::Safetensors(tensors.take(&wanted.in_transformers)?)
            }
            Self::Gguf(path, tensors) => {
                let missing = || Error::file(path, format!("there is no tensor {}", wanted.name));
                StoredTensor::of_gguf(
                    tensors.remove(&wanted.name).ok_or_else(missing)?,
                    wanted.paired,
                )?
            }
        };
        tensor.check_shape(&wanted.shape).map(|()| tensor)
    }

    /// One without which the results would be wrong, such as a bias. `spare` are not needed.
    pub fn first_needed(&self, spare: &[String]) -> Option<&str> {
        let is_needed = |&name: &&str| {
            let inner = name.strip_prefix("model.").unwrap_or(name);
            !(spare.iter().any(|spare| spare == name)
                || HARMLESS_ENDS.iter().any(|end| name.ends_with(end))
                || HARMLESS_STARTS.iter().any(|start| inner.starts_with(start)))
        };
        match self {
            Self::Safetensors(tensors) => tensors.names().find(is_needed),
            Self::Gguf(_, tensors) => tensors.keys().map(String::as_str).find(is_needed),
        }
    }
}
