//! A GGUF file's settings, and whether its model can be run.

use std::num::NonZeroU32;

use gguf::Value;

use super::Config;
use super::rope::{Rope, RopeScaling};
use crate::Error;
use crate::files::{Metadata, StoredTensor};

// What `config.json` has as settings, GGUF shows by these tensors.
const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";
const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// Counts are 32 bits wide, so that their products cannot overflow.
fn count(value: &Value) -> Option<usize> {
    NonZeroU32::new(value.as_integer()?).map(|count| count.get() as usize)
}

pub(super) fn read(keys: Metadata) -> Result<Config, Error> {
    let Metadata { file, prefix } = keys;
    let tensor = |name| file.tensors().find(|tensor| tensor.name() == name);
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
    let vocabulary = match tensor(EMBEDDING).as_ref().map(gguf::Tensor::shape) {
        Some(&[rows, _]) if rows > 0 => rows,
        _ => return Err(Error::file(file.path(), format!("there is no matrix {EMBEDDING}"))),
    };
    let config = Config {
        layers: keys.required("block_count", count)?,
        width,
        feed_forward_width: keys.required("feed_forward_length", count)?,
        heads,
        kv_heads: keys.optional("attention.head_count_kv", count)?.unwrap_or(heads),
        head_dim,
        vocabulary,
        max_context: keys.required("context_length", count)?,
        norm_epsilon: keys.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
        rope: Rope {
            dim: head_dim,
            base: keys.optional("rope.freq_base", Value::as_f64)?.unwrap_or(10_000.0),
            scaling: rope_scaling(keys)?,
            divisors: rope_divisors(tensor(ROPE_DIVISORS), head_dim)?,
        },
        tied_embeddings: tensor(OUTPUT).is_none(),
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
