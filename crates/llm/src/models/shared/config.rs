//! The settings that most decoders have, whichever file they come from.

use super::rope::{Rope, RopeScaling};
use super::{config_gguf, config_json};
use crate::Error;
use crate::files::Settings;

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
    pub rope: Rope,
    pub tied_embeddings: bool,
}

/// What transformers' class for an architecture takes for granted, where `config.json` is silent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Habits {
    /// Otherwise the heads divide the width.
    pub head_dim: Option<usize>,
    /// Whether a `sliding_window` is used.
    pub window_applies: bool,
    /// Whether the forward pass reads them.
    pub has_attention_bias: bool,
}

impl Config {
    /// Fails on a setting that would change the result, but that none of these fields can hold.
    pub fn read(settings: Settings, habits: Habits) -> Result<Self, Error> {
        match settings {
            Settings::Json(files) => config_json::read(files, habits),
            Settings::Gguf(keys) => config_gguf::read(keys),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let Self { heads, kv_heads, head_dim, norm_epsilon, .. } = *self;
        let rope_base = self.rope.base;
        if !heads.is_multiple_of(kv_heads) {
            Err(format!(
                "num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"
            ))
        } else if head_dim == 0 || !head_dim.is_multiple_of(2) {
            Err(format!("the heads' dimension ({head_dim}) must be even and positive"))
        } else if !(rope_base.is_finite() && rope_base > 0.0) {
            Err(format!("rope_theta ({rope_base}) must be positive"))
        } else if let RopeScaling::Linear { factor } | RopeScaling::Llama3 { factor, .. } =
            self.rope.scaling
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
