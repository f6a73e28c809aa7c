//! Qwen3 and Qwen3-MoE: Llama, with an RMS norm on each head of the queries and keys.

use graph::Tensor;
use graph::op::{Gate, Routing};

use super::llama::{self, Decoder};
use super::shared::{Config, Mixture, Net};
use super::{Architecture, Output, Transformer, qwen2};
use crate::Error;
use crate::files::{Name, Settings};

pub(super) const DENSE: Architecture = Architecture {
    in_gguf: "qwen3",
    in_transformers: &["Qwen3"],
    defaults: r#"{ "head_dim": 128, "use_sliding_window": false, "max_window_layers": 28 }"#,
    configure: |settings| Qwen3::read(settings, None),
};

pub(super) const MIXTURE: Architecture = Architecture {
    in_gguf: "qwen3moe",
    in_transformers: &["Qwen3Moe"],
    defaults: r#"{ "use_sliding_window": false, "norm_topk_prob": false }"#,
    configure: |settings| {
        Qwen3::read(
            settings,
            Some(Mixture::required(settings, Mixture::CHOSEN, Mixture::INNER_WIDTH)?),
        )
    },
};

pub(super) const QUERY_NORM: Name = ["attn_q_norm", "self_attn.q_norm"];
pub(super) const KEY_NORM: Name = ["attn_k_norm", "self_attn.k_norm"];

#[derive(Debug)]
struct Qwen3 {
    config: Config,
    inner_width: usize,
    mixture: Option<Mixture>,
    /// Whether the chosen experts' weights add up to one.
    normalises: bool,
}

impl Qwen3 {
    fn read(settings: &Settings, mixture: Option<Mixture>) -> Result<Box<dyn Transformer>, Error> {
        let (config, inner_width) =
            (qwen2::read_config(settings)?, settings.count(Config::FEED_FORWARD_WIDTH)?);
        let normalises =
            settings.optional(["expert_weights_norm", "norm_topk_prob"])?.unwrap_or(true);
        Ok(Box::new(Self { config, inner_width, mixture, normalises }))
    }
}

impl Transformer for Qwen3 {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let config @ &Config { head_dim, norm_epsilon, .. } = &self.config;
        let attention = |net: &mut Net, _, x| {
            let [queries, keys, values] = llama::project_in_order(net, config, x)?;
            let queries = net.rms_norm(queries, QUERY_NORM, head_dim, norm_epsilon)?;
            let keys = net.rms_norm(keys, KEY_NORM, head_dim, norm_epsilon)?;
            llama::attend_with_rope(net, config, [queries, keys, values])
        };
        // Some layers of a mixture may be dense.
        Decoder::new(config).run(net, attention, |net, x| match self.mixture {
            Some(mixture) if !net.has(["ffn_up.weight", "mlp.up_proj.weight"]) => {
                experts(net, x, mixture, self.normalises)
            }
            _ => llama::swiglu(net, config, x, self.inner_width),
        })
    }
}

pub(super) fn experts(net: &mut Net, x: Tensor<f32>, mixture: Mixture, normalises: bool) -> Output {
    let (scores, mut routing) = (mixture.scores(net, x, "mlp.gate")?, Routing::top(mixture.chosen));
    routing.normalises = normalises;
    let weights =
        mixture.weights(net, x.columns(), "mlp.experts", ["gate_proj", "up_proj", "down_proj"])?;
    mixture.apply(net, x, (scores, routing), Gate::Silu, weights)
}
