//! Gemma 3: five sliding layers for each full one, norms before and after each half of a layer and on the
//! heads, GELU gates, and a soft cap on the logits.

use graph::Tensor;
use graph::op::Gate;

use super::llama::{self, ATTENTION_NORM, Decoder, FEED_FORWARD, LAYER};
use super::qwen3::{KEY_NORM, QUERY_NORM};
use super::shared::{Config, Layers, Net, Rope};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::{Name, Settings};

/// Multimodal checkpoints only name what differs from these.
pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "gemma3",
    in_transformers: &["Gemma3"],
    defaults: r#"{
        "vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131072, "rope_theta": 1e6, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true
    }"#,
    configure: Gemma3::read,
};

pub(super) const AFTER_ATTENTION: Name = ["post_attention_norm", "post_attention_layernorm"];
pub(super) const BEFORE_FEED_FORWARD: Name = ["ffn_norm", "pre_feedforward_layernorm"];
pub(super) const AFTER_FEED_FORWARD: Name = ["post_ffw_norm", "post_feedforward_layernorm"];

/// Only the model of 27B has so many. GGUF does not say that its scores are scaled by `width / heads`.
const LAYERS_OF_27B: usize = 62;

#[derive(Debug)]
struct Gemma3 {
    config: Config,
    sliding_rope: Rope,
    inner_width: usize,
    logit_cap: Option<f32>,
}

impl Gemma3 {
    fn read(settings: &Settings) -> Result<Box<dyn Transformer>, Error> {
        let mut config = read_config(settings)?;
        let usual = if config.layers == LAYERS_OF_27B {
            config.width / config.heads
        } else {
            config.head_dim
        };
        let divisor = settings.positive(["", "query_pre_attn_scalar"])?.unwrap_or(usual as f64);
        config.attention_scale =
            settings.positive(["attention.scale", ""])?.unwrap_or(divisor.sqrt().recip()) as f32;
        Ok(Box::new(Self {
            sliding_rope: sliding_rope(settings, config.head_dim)?,
            inner_width: settings.count(Config::FEED_FORWARD_WIDTH)?,
            logit_cap: logit_cap(settings)?,
            config,
        }))
    }

    fn attention(&self, net: &mut Net, layer: usize, x: Tensor<f32>) -> Output {
        let config @ &Config { head_dim, norm_epsilon, .. } = &self.config;
        let rope =
            if config.window_of(layer).is_some() { &self.sliding_rope } else { &config.rope };
        let [queries, keys, values] = llama::project_in_order(net, config, x)?;
        let [queries, keys] = [(queries, QUERY_NORM), (keys, KEY_NORM)].map(|(heads, name)| {
            let normed = net.centred_rms_norm(heads, name, head_dim, norm_epsilon)?;
            net.rope(normed, rope, head_dim)
        });
        llama::attend(net, config, [queries?, keys?, values])
    }
}

pub(super) fn read_config(settings: &Settings) -> Result<Config, Error> {
    let period = settings.optional_count(["", "sliding_window_pattern"])?.unwrap_or(6);
    let config = Config::read(settings)?.with_window(settings, Layers::AllButEvery(period))?;
    Ok(Config { embedding_scale: (config.width as f32).sqrt(), ..config })
}

pub(super) fn sliding_rope(settings: &Settings, head_dim: usize) -> Result<Rope, Error> {
    let kind = settings.optional::<String>(["", "rope_parameters/sliding_attention/rope_type"])?;
    if let Some(kind) = kind.filter(|kind| kind != "default") {
        return Err(settings.unsupported(format!("RoPE scaling {kind:.64} in the sliding layers")));
    }
    let base = settings
        .positive(["rope.freq_base_swa", "rope_parameters/sliding_attention/rope_theta"])?;
    Ok(Rope::plain(
        head_dim,
        base.or(settings.positive(["", "rope_local_base_freq"])?).unwrap_or(10_000.0),
    ))
}

pub(super) fn logit_cap(settings: &Settings) -> Result<Option<f32>, Error> {
    Ok(settings.optional(["final_logit_softcapping"; 2])?.filter(|&cap| cap != 0.0))
}

impl Transformer for Gemma3 {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let decoder = Decoder { has_centred_norms: true, ..Decoder::new(&self.config) };
        let mut x = decoder.embed(net)?;
        for layer in 0..self.config.layers {
            net.enter_layer(LAYER, layer);
            let normed = decoder.norm(net, x, ATTENTION_NORM)?;
            let update = self.attention(net, layer, normed)?;
            let update = decoder.norm(net, update, AFTER_ATTENTION)?;
            x = net.add(update, x)?;

            let normed = decoder.norm(net, x, BEFORE_FEED_FORWARD)?;
            let update =
                net.feed_forward(normed, FEED_FORWARD, (Gate::Gelu, self.inner_width), false)?;
            let update = decoder.norm(net, update, AFTER_FEED_FORWARD)?;
            x = net.add(update, x)?;
        }
        let logits = decoder.logits(net, x)?;
        Ok(self.logit_cap.map_or(logits, |cap| net.graph.soft_cap(logits, cap)))
    }
}
