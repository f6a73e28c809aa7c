//! Llama and Mistral: RMS norms before grouped-query attention with RoPE, and before a SwiGLU
//! feed-forward network.

use graph::Tensor;

use super::shared::{Config, Habits, Name, Net};
use super::{Architecture, Transformer};
use crate::Error;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "llama",
    in_transformers: &["Llama", "Mistral"],
    configure: |settings| {
        let habits = Habits { window_applies: true, ..Habits::default() };
        Ok(Box::new(Llama(Config::read(settings, habits)?)))
    },
};

pub(super) const EMBEDDING: Name = ["token_embd", "model.embed_tokens"];
pub(super) const LAYER: Name = ["blk", "model.layers"];
pub(super) const ATTENTION_NORM: Name = ["attn_norm", "input_layernorm"];
pub(super) const QUERIES: Name = ["attn_q", "self_attn.q_proj"];
pub(super) const KEYS: Name = ["attn_k", "self_attn.k_proj"];
pub(super) const VALUES: Name = ["attn_v", "self_attn.v_proj"];
const ATTENTION_OUTPUT: Name = ["attn_output", "self_attn.o_proj"];
const FEED_FORWARD_NORM: Name = ["ffn_norm", "post_attention_layernorm"];
const GATE: Name = ["ffn_gate", "mlp.gate_proj"];
const UP: Name = ["ffn_up", "mlp.up_proj"];
const DOWN: Name = ["ffn_down", "mlp.down_proj"];
const FINAL_NORM: Name = ["output_norm", "model.norm"];
const OUTPUT: Name = ["output", "lm_head"];

#[derive(Debug)]
struct Llama(Config);

impl Transformer for Llama {
    fn max_context(&self) -> usize {
        self.0.max_context
    }

    fn forward(&self, net: &mut Net) -> Result<Tensor<f32>, Error> {
        let Config { heads, kv_heads, head_dim, .. } = self.0;
        decoder(net, &self.0, |net, x| {
            let queries = net.linear_for_rope(x, QUERIES, heads, head_dim)?;
            let keys = net.linear_for_rope(x, KEYS, kv_heads, head_dim)?;
            Ok([queries, keys, net.linear(x, VALUES, kv_heads * head_dim)?])
        })
    }
}

/// The whole network. Its near relatives differ only in how they `project` a layer's normed input to
/// the queries, keys and values.
pub(super) fn decoder(
    net: &mut Net,
    config: &Config,
    project: impl Fn(&mut Net, Tensor<f32>) -> Result<[Tensor<f32>; 3], Error>,
) -> Result<Tensor<f32>, Error> {
    let Config { width, feed_forward_width, norm_epsilon, ref rope, .. } = *config;
    let mut x = net.embed(EMBEDDING, config.vocabulary, width)?;
    for layer in 0..config.layers {
        net.enter_layer(LAYER, layer);
        let normed = net.rms_norm(x, ATTENTION_NORM, width, norm_epsilon)?;
        let [queries, keys, values] = project(net, normed)?;
        let heads = [net.rope(queries, rope)?, net.rope(keys, rope)?, values];
        let attended = net.attention(heads, config.head_dim)?;
        let update = net.linear(attended, ATTENTION_OUTPUT, width)?;
        x = net.add(update, x)?;

        let normed = net.rms_norm(x, FEED_FORWARD_NORM, width, norm_epsilon)?;
        let update = net.swiglu_feed_forward(normed, [GATE, UP, DOWN], feed_forward_width)?;
        x = net.add(update, x)?;
    }
    let x = net.leave_layers(x)?;
    let normed = net.rms_norm(x, FINAL_NORM, width, norm_epsilon)?;
    net.logits(normed, OUTPUT, config.tied_embeddings)
}
