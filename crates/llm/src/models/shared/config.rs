//! A model's dimensions, whichever file they come from.

use serde::Deserialize;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub family: Family,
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
    /// Each pair's frequency is divided by its own, if there are any. GGUF stores Llama 3's scaling
    /// so.
    pub rope_divisors: Vec<f32>,
    pub tied_embeddings: bool,
}

/// The architectures differ only in what happens to the queries, keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// Mistral too.
    Llama,
    /// All three have biases.
    Qwen2,
    /// Each head of the queries and keys is normalised.
    Qwen3,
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

impl Config {
    /// The query heads that share one head of keys and values.
    pub(crate) fn group(&self) -> usize {
        self.heads / self.kv_heads
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let Self { heads, kv_heads, head_dim, rope_base, norm_epsilon, .. } = *self;
        if !heads.is_multiple_of(kv_heads) {
            Err(format!(
                "num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"
            ))
        } else if head_dim == 0 || !head_dim.is_multiple_of(2) {
            Err(format!("the heads' dimension ({head_dim}) must be even and positive"))
        } else if !(rope_base.is_finite() && rope_base > 0.0) {
            Err(format!("rope_theta ({rope_base}) must be positive"))
        } else if let RopeScaling::Linear { factor } | RopeScaling::Llama3 { factor, .. } =
            self.rope_scaling
            && !(factor.is_finite() && factor > 0.0)
        {
            Err(format!("the factor of the RoPE scaling ({factor}) must be positive"))
        } else if !(0.0..f32::INFINITY).contains(&norm_epsilon) {
            Err(format!("rms_norm_eps ({norm_epsilon}) must be 0 or more"))
        } else {
            Ok(())
        }
    }
}
