//! Phi-3 and Phi-4: Llama, with fused tensors, and with LongRoPE on all or part of each head.

use graph::op::Gate;

use super::llama::{self, Decoder, FEED_FORWARD};
use super::shared::{Config, Layers, Net, views};
use super::{Architecture, Output, Transformer};
use crate::files::Name;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "phi3",
    in_transformers: &["Phi3"],
    defaults: r#"{ "rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096 }"#,
    configure: |settings| {
        let config = Config::read(settings)?.with_window(settings, Layers::From(0))?;
        Ok(Box::new(Phi3 { config, inner_width: settings.count(Config::FEED_FORWARD_WIDTH)? }))
    },
};

const ALL_HEADS: Name = ["attn_qkv", "self_attn.qkv_proj"];
const GATES_AND_VALUES: Name = ["ffn_up", "mlp.gate_up_proj"];

#[derive(Debug)]
struct Phi3 {
    config: Config,
    inner_width: usize,
}

impl Transformer for Phi3 {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let config @ &Config { width, heads, kv_heads, head_dim, .. } = &self.config;
        let attention = |net: &mut Net, _, x| {
            let lens = [heads, kv_heads, kv_heads].map(|heads| heads * head_dim);
            let fused =
                net.weights(ALL_HEADS, &[lens.into_iter().fold(0, usize::saturating_add), width])?;
            let [queries, keys, values] =
                views::split(&fused, lens).map(|part| net.product(x, part));
            llama::attend_with_rope(net, config, [queries?, keys?, values?])
        };
        Decoder::new(config).run(net, attention, |net, x| {
            let fused = net.weights(GATES_AND_VALUES, &[2 * self.inner_width, width])?;
            let [gates, values] =
                views::split(&fused, [self.inner_width; 2]).map(|part| net.product(x, part));
            let inner = net.gated(Gate::Silu, gates?, values?)?;
            net.linear(inner, FEED_FORWARD[2], width)
        })
    }
}
