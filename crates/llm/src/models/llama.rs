//! Llama, Mistral and Mixtral: RMS norms before grouped-query attention with RoPE, and before a SwiGLU
//! feed-forward network, or a mixture of those. Most other families are written in its parts.

use graph::Tensor;
use graph::op::{Gate, Routing};

use super::shared::{Config, Layers, Mixture, Net};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::{Name, Settings};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "llama",
    in_transformers: &["Llama", "Mistral", "Mixtral"],
    defaults: "{}",
    configure: |settings| Ok(Box::new(Llama::read(settings)?)),
};

pub(super) const EMBEDDING: Name = ["token_embd", "model.embed_tokens"];
pub(super) const LAYER: Name = ["blk", "model.layers"];
pub(super) const ATTENTION_NORM: Name = ["attn_norm", "input_layernorm"];
pub(super) const QUERIES: Name = ["attn_q", "self_attn.q_proj"];
pub(super) const KEYS: Name = ["attn_k", "self_attn.k_proj"];
pub(super) const VALUES: Name = ["attn_v", "self_attn.v_proj"];
pub(super) const ATTENTION_OUTPUT: Name = ["attn_output", "self_attn.o_proj"];
pub(super) const FEED_FORWARD_NORM: Name = ["ffn_norm", "post_attention_layernorm"];
pub(super) const FEED_FORWARD: [Name; 3] =
    [["ffn_gate", "mlp.gate_proj"], ["ffn_up", "mlp.up_proj"], ["ffn_down", "mlp.down_proj"]];
pub(super) const FINAL_NORM: Name = ["output_norm", "model.norm"];
pub(super) const OUTPUT: Name = ["output", "lm_head"];

#[derive(Debug)]
pub(super) struct Llama {
    pub config: Config,
    pub inner_width: usize,
    pub mixture: Option<Mixture>,
}

impl Llama {
    pub fn read(settings: &Settings) -> Result<Self, Error> {
        Ok(Self {
            config: Config::read(settings)?.with_window(settings, Layers::From(0))?,
            inner_width: settings.count(Config::FEED_FORWARD_WIDTH)?,
            mixture: Mixture::read(settings, Mixture::CHOSEN, Config::FEED_FORWARD_WIDTH)?,
        })
    }

    /// The queries, keys and values, before RoPE.
    pub fn project(&self, net: &mut Net, x: Tensor<f32>) -> Result<[Tensor<f32>; 3], Error> {
        let Config { heads, kv_heads, head_dim, biases: [has_bias, ..], .. } = self.config;
        let queries = net.affine_for_rope(x, QUERIES, [heads, head_dim], has_bias)?;
        let keys = net.affine_for_rope(x, KEYS, [kv_heads, head_dim], has_bias)?;
        Ok([queries, keys, net.affine(x, VALUES, kv_heads * head_dim, has_bias)?])
    }

    pub fn feed_forward(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let Some(mixture) = self.mixture else {
            return swiglu(net, &self.config, x, self.inner_width);
        };
        let scores = mixture.scores(net, x, "block_sparse_moe.gate")?;
        let weights =
            mixture.weights(net, x.columns(), "block_sparse_moe.experts", ["w1", "w3", "w2"])?;
        mixture.apply(net, x, (scores, Routing::top(mixture.chosen)), Gate::Silu, weights)
    }
}

impl Transformer for Llama {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let attention = |net: &mut Net, _, x| {
            let heads = self.project(net, x)?;
            attend_with_rope(net, &self.config, heads)
        };
        Decoder::new(&self.config).run(net, attention, |net, x| self.feed_forward(net, x))
    }
}

/// From the queries, keys and values to the layer's update.
pub(super) fn attend_with_rope(
    net: &mut Net,
    config: &Config,
    [queries, keys, values]: [Tensor<f32>; 3],
) -> Output {
    let [queries, keys] =
        [queries, keys].map(|heads| net.rope(heads, &config.rope, config.head_dim));
    attend(net, config, [queries?, keys?, values])
}

/// Likewise, after RoPE.
pub(super) fn attend(net: &mut Net, config: &Config, heads: [Tensor<f32>; 3]) -> Output {
    let attended = net.attention(heads, config, None)?;
    net.affine(attended, ATTENTION_OUTPUT, config.width, config.biases[1])
}

/// The queries, keys and values of a family whose GGUF files keep their order.
pub(super) fn project_in_order(
    net: &mut Net,
    config: &Config,
    x: Tensor<f32>,
) -> Result<[Tensor<f32>; 3], Error> {
    let mut project = |name, heads| net.affine(x, name, heads * config.head_dim, config.biases[0]);
    Ok([
        project(QUERIES, config.heads)?,
        project(KEYS, config.kv_heads)?,
        project(VALUES, config.kv_heads)?,
    ])
}

pub(super) fn swiglu(net: &mut Net, config: &Config, x: Tensor<f32>, inner_width: usize) -> Output {
    net.feed_forward(x, FEED_FORWARD, (Gate::Silu, inner_width), config.biases[2])
}

/// The whole network around its layers' two halves.
pub(super) struct Decoder<'c> {
    pub config: &'c Config,
    pub feed_forward_norm: Name,
    /// Whether transformers stores the norms' gains less 1.
    pub has_centred_norms: bool,
}

impl<'c> Decoder<'c> {
    pub fn new(config: &'c Config) -> Self {
        Self { config, feed_forward_norm: FEED_FORWARD_NORM, has_centred_norms: false }
    }

    /// Each half makes an update of its normed input. The first is also given its layer's number.
    pub fn run(
        &self,
        net: &mut Net,
        attention: impl Fn(&mut Net, usize, Tensor<f32>) -> Output,
        feed_forward: impl Fn(&mut Net, Tensor<f32>) -> Output,
    ) -> Output {
        let mut x = self.embed(net)?;
        for layer in 0..self.config.layers {
            net.enter_layer(LAYER, layer);
            let normed = self.norm(net, x, ATTENTION_NORM)?;
            let update = attention(net, layer, normed)?;
            x = net.add(update, x)?;

            let normed = self.norm(net, x, self.feed_forward_norm)?;
            let update = feed_forward(net, normed)?;
            x = net.add(update, x)?;
        }
        self.logits(net, x)
    }

    pub fn embed(&self, net: &mut Net) -> Output {
        let Config { vocabulary, width, layers, spare_layers, embedding_scale, .. } = *self.config;
        // No file has many, whatever its header says.
        (layers..layers + spare_layers.min(64))
            .for_each(|layer| net.ignore([&format!("blk.{layer}"), ""]));
        let x = net.embed(EMBEDDING, vocabulary, width)?;
        Ok(net.graph.scale(x, embedding_scale))
    }

    /// Of whole rows.
    pub fn norm(&self, net: &mut Net, x: Tensor<f32>, name: Name) -> Output {
        let norm = if self.has_centred_norms { Net::centred_rms_norm } else { Net::rms_norm };
        norm(net, x, name, self.config.width, self.config.norm_epsilon)
    }

    /// From the last layer's output.
    pub fn logits(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let x = net.leave_layers(x)?;
        let normed = self.norm(net, x, FINAL_NORM)?;
        // Here there are far fewer numbers to scale than after the product.
        let scaled = net.graph.scale(normed, self.config.logit_scale);
        net.logits(scaled, OUTPUT, self.config.tied_embeddings)
    }
}
