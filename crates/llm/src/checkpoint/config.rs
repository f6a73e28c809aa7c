//! `config.json`: the model's dimensions, and whether it can be run.

use std::num::NonZeroU32;

use hub::ModelFiles;
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use pretrained::read_json;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub layers: usize,
    pub width: usize,
    pub feed_forward_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocabulary: usize,
    pub max_context: usize,
    pub norm_epsilon: f32,
    pub rope_base: f64,
    pub rope_scaling: RopeScaling,
    pub tied_embeddings: bool,
    /// As the file has it: none, a number or a list.
    pub stop_tokens: Value,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
pub(crate) enum RopeScaling {
    Default,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: f64,
    },
}

/// Read first, because another architecture's file need not have Llama's fields.
#[derive(Deserialize)]
struct Kind {
    model_type: Option<String>,
    architectures: Option<Vec<String>>,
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
    #[serde(default)]
    eos_token_id: Value,
}

impl Config {
    pub(super) fn read(files: &ModelFiles) -> Result<Self, Error> {
        let path = files.require("config.json")?;
        let unsupported = |what| Error::Unsupported { model: files.to_string(), what };
        read_json::<Kind>(&path)?.check().map_err(unsupported)?;
        let fields: Fields = read_json(&path)?;

        let mut rope = fields.rope_scaling.or(fields.rope_parameters).unwrap_or_default();
        let rope_base = rope.get("rope_theta").and_then(Value::as_f64).or(fields.rope_theta);
        let older_name = rope.remove("type").unwrap_or("default".into());
        rope.entry("rope_type").or_insert(older_name);
        let rope_scaling = serde_json::from_value(rope.into())
            .map_err(|error| unsupported(format!("RoPE scaling: {error}")))?;

        let count = |number: NonZeroU32| number.get() as usize;
        let (width, heads) = (count(fields.hidden_size), count(fields.num_attention_heads));
        // The defaults are those of transformers.
        let config = Self {
            layers: count(fields.num_hidden_layers),
            width,
            feed_forward_width: count(fields.intermediate_size),
            heads,
            kv_heads: fields.num_key_value_heads.map_or(heads, count),
            head_dim: fields.head_dim.map_or(width / heads, count),
            vocabulary: count(fields.vocab_size),
            max_context: fields.max_position_embeddings.map_or(2048, count),
            norm_epsilon: fields.rms_norm_eps.unwrap_or(1e-6),
            rope_base: rope_base.unwrap_or(10_000.0),
            rope_scaling,
            tied_embeddings: fields.tie_word_embeddings.unwrap_or(false),
            stop_tokens: fields.eos_token_id,
        };
        config.check().map_err(|problem| Error::file(&path, problem))?;
        Ok(config)
    }

    /// The query heads that share one head of keys and values.
    pub(crate) fn group(&self) -> usize {
        self.heads / self.kv_heads
    }

    fn check(&self) -> Result<(), String> {
        let Self { heads, kv_heads, head_dim, rope_base, norm_epsilon, .. } = *self;
        if !heads.is_multiple_of(kv_heads) {
            Err(format!(
                "num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"
            ))
        } else if head_dim == 0 || !head_dim.is_multiple_of(2) {
            Err(format!("the heads' dimension ({head_dim}) must be even and positive"))
        } else if rope_base <= 0.0 {
            Err(format!("rope_theta ({rope_base}) must be positive"))
        } else if let RopeScaling::Linear { factor } | RopeScaling::Llama3 { factor, .. } =
            self.rope_scaling
            && factor <= 0.0
        {
            Err(format!("the factor of the RoPE scaling ({factor}) must be positive"))
        } else if norm_epsilon < 0.0 {
            Err(format!("rms_norm_eps ({norm_epsilon}) cannot be negative"))
        } else {
            Ok(())
        }
    }
}

impl Kind {
    fn check(self) -> Result<(), String> {
        // Old checkpoints spell it LLaMA.
        let class = self.architectures.into_iter().flatten().next();
        let is_llama = match (&class, &self.model_type) {
            (Some(class), _) => class.eq_ignore_ascii_case("LlamaForCausalLM"),
            (None, model_type) => model_type.as_deref() == Some("llama"),
        };
        if !is_llama {
            let name =
                class.or(self.model_type).unwrap_or_else(|| "(config.json names none)".into());
            Err(format!("architecture {name}: only LlamaForCausalLM can be run"))
        } else if let Some(activation) = self.hidden_act.filter(|name| name != "silu") {
            Err(format!("activation {activation}: only silu can be run"))
        } else if self.attention_bias == Some(true) || self.mlp_bias == Some(true) {
            Err("biases (attention_bias or mlp_bias)".into())
        } else if self.quantization_config.is_some() {
            Err("quantization_config: the weights must be F32, F16 or BF16".into())
        } else {
            Ok(())
        }
    }
}
