//! `config.json`, and whether its model can be run.

use std::num::NonZeroU32;

use hub::ModelFiles;
use pretrained::read_json;
use serde::Deserialize;
use serde_json::Value;

use super::rope::Rope;
use super::{Config, Habits};
use crate::Error;

/// Read first, as they are the better reason to refuse a model.
#[derive(Deserialize)]
struct Variants {
    hidden_act: Option<String>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    quantization_config: Option<Value>,
}

/// Counts are 32 bits wide, so that their products cannot overflow.
#[derive(Deserialize)]
struct Fields {
    num_hidden_layers: NonZeroU32,
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    vocab_size: NonZeroU32,
    max_position_embeddings: Option<NonZeroU32>,
    rms_norm_eps: Option<f32>,
    rope_theta: Option<f64>,
    rope_scaling: Option<serde_json::Map<String, Value>>,
    /// Where transformers 5 keeps both the base and the scaling.
    rope_parameters: Option<serde_json::Map<String, Value>>,
    tie_word_embeddings: Option<bool>,
    sliding_window: Option<NonZeroU32>,
    use_sliding_window: Option<bool>,
}

pub(super) fn read(files: &ModelFiles, habits: Habits) -> Result<Config, Error> {
    let path = files.require("config.json")?;
    let unsupported = |what| Error::Unsupported { model: files.to_string(), what };
    read_json::<Variants>(&path)?.check(habits).map_err(unsupported)?;
    let fields: Fields = read_json(&path)?;

    let mut rope = fields.rope_scaling.or(fields.rope_parameters).unwrap_or_default();
    let rope_base = rope.get("rope_theta").and_then(Value::as_f64).or(fields.rope_theta);
    let older_name = rope.remove("type").unwrap_or("default".into());
    rope.entry("rope_type").or_insert(older_name);
    let scaling = serde_json::from_value(rope.into())
        .map_err(|error| unsupported(format!("RoPE scaling: {error}")))?;

    let count = |number: NonZeroU32| number.get() as usize;
    let (width, heads) = (count(fields.hidden_size), count(fields.num_attention_heads));
    // A sequence no longer than the window is not changed by it.
    let slides = fields.use_sliding_window.unwrap_or(habits.window_applies);
    let window = fields.sliding_window.filter(|_| slides).map_or(usize::MAX, count);
    let head_dim = fields.head_dim.map(count).or(habits.head_dim).unwrap_or(width / heads);
    // The defaults are those of transformers.
    let config = Config {
        layers: count(fields.num_hidden_layers),
        width,
        feed_forward_width: count(fields.intermediate_size),
        heads,
        kv_heads: fields.num_key_value_heads.map_or(heads, count),
        head_dim,
        vocabulary: count(fields.vocab_size),
        max_context: fields.max_position_embeddings.map_or(2048, count).min(window),
        norm_epsilon: fields.rms_norm_eps.unwrap_or(1e-6),
        rope: Rope {
            dim: head_dim,
            base: rope_base.unwrap_or(10_000.0),
            scaling,
            divisors: Vec::new(),
        },
        tied_embeddings: fields.tie_word_embeddings.unwrap_or(false),
    };
    config.check().map_err(|problem| Error::file(&path, problem))?;
    Ok(config)
}

impl Variants {
    fn check(self, habits: Habits) -> Result<(), String> {
        if let Some(activation) = self.hidden_act.filter(|name| name != "silu") {
            Err(format!("activation {activation}: only silu can be run"))
        } else if self.attention_bias == Some(true) && !habits.has_attention_bias
            || self.mlp_bias == Some(true)
        {
            Err("biases (attention_bias or mlp_bias)".into())
        } else if self.quantization_config.is_some() {
            Err("quantization_config: the weights must be F32, F16 or BF16".into())
        } else {
            Ok(())
        }
    }
}
