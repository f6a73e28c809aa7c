//! A GGUF file's metadata, and whether its model can be run.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use gguf::{Gguf, Value};

use super::{Config, Family, RopeScaling, StoredTensor};
use crate::Error;
use crate::llama::{EMBEDDING, OUTPUT};

const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// The keys that begin with a prefix, with errors that name them.
#[derive(Clone, Copy)]
pub(crate) struct Metadata<'a> {
    pub file: &'a Gguf,
    pub prefix: &'a str,
}

impl<'a> Metadata<'a> {
    pub fn optional<T>(
        self,
        key: &str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.file.get(&format!("{}.{key}", self.prefix)) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| self.error(key, "has a wrong type or value"))
    }

    pub fn required<T>(
        self,
        key: &str,
        convert: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Result<T, Error> {
        self.optional(key, convert)?.ok_or_else(|| self.error(key, "is missing"))
    }

    pub fn error(self, key: &str, problem: &str) -> Error {
        Error::file(self.file.path(), format!("{}.{key} {problem}", self.prefix))
    }

    pub fn unsupported(self, what: String) -> Error {
        Error::Unsupported { model: self.file.path().display().to_string(), what }
    }
}

/// Counts are 32 bits wide, so that their products cannot overflow.
fn count(value: &Value) -> Option<usize> {
    NonZeroU32::new(value.as_integer()?).map(|count| count.get() as usize)
}

/// Takes what belongs to the configuration out of `tensors`.
pub(super) fn read(
    file: &Gguf,
    tensors: &mut BTreeMap<String, gguf::Tensor>,
) -> Result<Config, Error> {
    let prefix = Metadata { file, prefix: "general" }.required("architecture", Value::as_str)?;
    let keys = Metadata { file, prefix };
    let family = match prefix {
        "llama" => Family::Llama,
        "qwen2" => Family::Qwen2,
        "qwen3" => Family::Qwen3,
        _ => {
            let known = "llama (which covers Mistral), qwen2 and qwen3";
            return Err(
                keys.unsupported(format!("architecture {prefix:.64}: only {known} can be run"))
            );
        }
    };
    if let Some(experts @ 2..) = keys.optional("expert_count", Value::as_integer::<u32>)? {
        return Err(keys.unsupported(format!("architecture: a mixture of {experts} experts")));
    }
    let width = keys.required("embedding_length", count)?;
    let heads = keys.required("attention.head_count", count)?;
    let head_dim = keys.optional("attention.key_length", count)?.unwrap_or(width / heads);
    for key in ["attention.value_length", "rope.dimension_count"] {
        if let Some(other) = keys.optional(key, count)?.filter(|&other| other != head_dim) {
            return Err(
                keys.unsupported(format!("{prefix}.{key} of {other}, for heads of {head_dim}"))
            );
        }
    }
    let vocabulary = match tensors.get(EMBEDDING).map(gguf::Tensor::shape) {
        Some(&[rows, _]) if rows > 0 => rows,
        _ => return Err(Error::file(file.path(), format!("there is no matrix {EMBEDDING}"))),
    };
    let config = Config {
        family,
        layers: keys.required("block_count", count)?,
        width,
        feed_forward_width: keys.required("feed_forward_length", count)?,
        heads,
        kv_heads: keys.optional("attention.head_count_kv", count)?.unwrap_or(heads),
        head_dim,
        vocabulary,
        max_context: keys.required("context_length", count)?,
        norm_epsilon: keys.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
        rope_base: keys.optional("rope.freq_base", Value::as_f64)?.unwrap_or(10_000.0),
        rope_scaling: rope_scaling(keys)?,
        rope_divisors: rope_divisors(tensors.remove(ROPE_DIVISORS), head_dim)?,
        tied_embeddings: !tensors.contains_key(OUTPUT),
    };
    config.check().map_err(|problem| Error::file(file.path(), problem))?;
    Ok(config)
}

fn rope_scaling(keys: Metadata) -> Result<RopeScaling, Error> {
    let older = keys.optional("rope.scale_linear", Value::as_f64)?;
    let factor = keys.optional("rope.scaling.factor", Value::as_f64)?.or(older);
    let factor = factor.filter(|&factor| factor != 0.0);
    match (keys.optional("rope.scaling.type", Value::as_str)?.unwrap_or("linear"), factor) {
        ("linear", Some(factor)) => Ok(RopeScaling::Linear { factor }),
        ("linear" | "none", _) => Ok(RopeScaling::Default),
        (other, _) => Err(keys.unsupported(format!("RoPE scaling {other:.64}"))),
    }
}

fn rope_divisors(tensor: Option<gguf::Tensor>, head_dim: usize) -> Result<Vec<f32>, Error> {
    let Some(tensor) = tensor else { return Ok(Vec::new()) };
    let tensor = StoredTensor::of_gguf(tensor, None)?;
    tensor.check_shape(&[head_dim / 2])?;
    match tensor.vector()? {
        divisors if divisors.iter().all(|&divisor| divisor > 0.0) => Ok(divisors),
        _ => Err(tensor.error("must be positive")),
    }
}
