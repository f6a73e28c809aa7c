//! The frequencies of the rotary position embedding (RoPE).

use std::f64::consts::TAU;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    /// The length of a head.
    pub dim: usize,
    pub base: f64,
    pub scaling: RopeScaling,
    /// Each pair's frequency is divided by its own, if there are any. GGUF stores Llama 3's scaling
    /// so.
    pub divisors: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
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

impl Rope {
    /// For each pair, in radians for a position.
    pub fn frequencies(&self) -> Vec<f64> {
        let each = (0..self.dim / 2).map(|pair| {
            let plain = self.base.powf(-2.0 * pair as f64 / self.dim as f64);
            scale(plain, self.scaling) / self.divisors.get(pair).map_or(1.0, |&by| by.into())
        });
        each.collect()
    }
}

fn scale(frequency: f64, scaling: RopeScaling) -> f64 {
    match scaling {
        RopeScaling::Default => frequency,
        RopeScaling::Linear { factor } => frequency / factor,
        // Slows the pairs that rotate few times within the original context, keeps those that do so
        // often, and blends between the two.
        RopeScaling::Llama3 {
            factor,
            low_freq_factor: few,
            high_freq_factor: often,
            original_max_position_embeddings: context,
        } => {
            let kept = ((context * frequency / TAU - few) / (often - few)).clamp(0.0, 1.0);
            frequency * (kept + (1.0 - kept) / factor)
        }
    }
}
