//! The tensors of a model's files, until its architecture has taken them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gguf::Gguf;
use pretrained::Tensors;

use super::StoredTensor;
use super::scaled::Scaled;
use crate::Error;

/// Leaving these unread changes no result: RoPE's frequencies, which the settings have been read for, and
/// the scales for rounding activations to FP8, which is not done here.
const HARMLESS_ENDS: &[&str] = &[
    "rotary_emb.inv_freq",
    "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
    "attn_rot_embd",
    "rope_freqs.weight",
    "rope_factors_long.weight",
    "rope_factors_short.weight",
    ".activation_scale",
    ".input_scale",
];
/// Nor, for text, do the parts for images and sound, or the heads that predict further tokens.
const HARMLESS_STARTS: &[&str] = &[
    "vision_tower.",
    "vision_model.",
    "visual.",
    "multi_modal_projector.",
    "embed_vision.",
    "audio_tower.",
    "embed_audio.",
    "mtp.",
    "v.",
    "mm.",
];

pub(crate) enum Unread {
    Safetensors(Tensors, Nesting),
    Gguf(PathBuf, BTreeMap<String, gguf::Tensor>),
}

/// Where a checkpoint has its text model.
#[derive(Clone, Copy)]
pub(crate) enum Nesting {
    Alone,
    /// `model.language_model.layers`.
    Inside,
    /// `language_model.model.layers`.
    Around,
}

impl Nesting {
    /// From the name in a checkpoint that has only that model.
    fn spell(self, name: &str) -> String {
        match (self, name.strip_prefix("model.")) {
            (Self::Inside, Some(rest)) => format!("model.language_model.{rest}"),
            (Self::Around, _) => format!("language_model.{name}"),
            _ => name.into(),
        }
    }
}

impl Unread {
    pub fn of_safetensors(tensors: Tensors) -> Self {
        let is_used = |it: &Nesting| tensors.contains(&it.spell("model.embed_tokens.weight"));
        let nesting = [Nesting::Inside, Nesting::Around].into_iter().find(is_used);
        Self::Safetensors(tensors, nesting.unwrap_or(Nesting::Alone))
    }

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

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::Safetensors(tensors, nesting) => tensors.contains(&nesting.spell(name)),
            Self::Gguf(_, tensors) => tensors.contains_key(name),
        }
    }

    /// Fails unless the tensor is there, in this shape and of a type that can be run. Its scales go with it.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<StoredTensor, Error> {
        let tensor = match self {
            Self::Safetensors(tensors, nesting) => take_safetensor(tensors, &nesting.spell(name))?,
            Self::Gguf(path, tensors) => {
                let missing = || Error::file(path, format!("there is no tensor {name}"));
                StoredTensor::of_gguf(tensors.remove(name).ok_or_else(missing)?)?
            }
        };
        tensor.check_shape(shape).map(|()| tensor)
    }

    /// One without which the results would be wrong, such as a bias. Those whose names begin as one of
    /// `spare` does are not needed.
    pub fn first_needed(&self, spare: &[String]) -> Option<&str> {
        let nesting =
            if let Self::Safetensors(_, nesting) = self { *nesting } else { Nesting::Alone };
        let spare = Vec::from_iter(spare.iter().map(|start| nesting.spell(start)));
        let is_needed = |&name: &&str| {
            let inner = name.strip_prefix("model.").unwrap_or(name);
            !(spare.iter().any(|start| name.starts_with(start))
                || HARMLESS_ENDS.iter().any(|end| name.ends_with(end))
                || HARMLESS_STARTS.iter().any(|start| inner.starts_with(start)))
        };
        match self {
            Self::Safetensors(tensors, _) => tensors.names().find(is_needed),
            Self::Gguf(_, tensors) => tensors.keys().map(String::as_str).find(is_needed),
        }
    }
}

fn take_safetensor(tensors: &mut Tensors, name: &str) -> Result<StoredTensor, Error> {
    if let Some(stem) = name.strip_suffix("_blocks") {
        let (codes, scales) =
            (tensors.take_codes(name)?, tensors.take_codes(&format!("{stem}_scales"))?);
        return Scaled::mxfp4(codes, scales).map(StoredTensor::Scaled);
    }
    let scales = ["_scale_inv", "_scale"].map(|end| format!("{name}{end}"));
    match scales.iter().find(|scales| tensors.contains(scales)) {
        Some(scales) => {
            Scaled::fp8(tensors.take_codes(name)?, tensors.take(scales)?).map(StoredTensor::Scaled)
        }
        None => Ok(StoredTensor::Safetensors(tensors.take(name)?)),
    }
}
