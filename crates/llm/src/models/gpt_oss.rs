//! gpt-oss: sliding and full attention in turn, with sinks and YaRN, and a mixture of experts with a clamped
//! gate. Every product has a bias.

use graph::op::{Gate, Routing};
use graph::{Parameter, Tensor};

use super::llama::{self, ATTENTION_OUTPUT, Decoder};
use super::shared::{Config, ExpertWeights, Layers, Mixture, Net, RopeScaling, views};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::Name;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "gpt-oss",
    in_transformers: &["GptOss"],
    defaults: r#"{
        "head_dim": 64, "sliding_window": 128, "rms_norm_eps": 1e-5, "rope_theta": 150000, "attention_bias": true
    }"#,
    configure: |settings| {
        let mut config = Config::read(settings)?.with_window(settings, Layers::AllButEvery(2))?;
        // The first GGUF files lack the key.
        if let (RopeScaling::Yarn { truncates, .. }, true) =
            (&mut config.rope.scaling, settings.is_gguf())
        {
            *truncates = settings.optional(["rope.scaling.yarn_truncate", ""])?.unwrap_or(false);
        }
        let gate = Gate::Clamped {
            steepness: settings.positive(["", "swiglu_alpha"])?.unwrap_or(1.702) as f32,
            limit: settings.positive(["", "swiglu_limit"])?.unwrap_or(7.0) as f32,
        };
        let mixture = Mixture::required(
            settings,
            Mixture::CHOSEN,
            ["expert_feed_forward_length", "intermediate_size"],
        )?;
        Ok(Box::new(GptOss { config, mixture, gate }))
    },
};

const FEED_FORWARD_NORM: Name = ["post_attention_norm", "post_attention_layernorm"];
const SINKS: Name = ["attn_sinks.weight", "self_attn.sinks"];
const ROUTER: Name = ["ffn_gate_inp", "mlp.router"];

#[derive(Debug)]
struct GptOss {
    config: Config,
    mixture: Mixture,
    gate: Gate,
}

impl GptOss {
    fn attention(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let config @ Config { rope, head_dim, .. } = &self.config;
        let [queries, keys, values] = llama::project_in_order(net, config, x)?;
        let heads = [net.rope(queries, rope, *head_dim)?, net.rope(keys, rope, *head_dim)?, values];
        let sinks = net.tensor(SINKS, &[config.heads])?;
        let attended = net.attention(heads, config, Some(sinks))?;
        net.affine(attended, ATTENTION_OUTPUT, config.width, config.biases[1])
    }

    fn expert_weights(&self, net: &mut Net) -> Result<ExpertWeights, Error> {
        let (Mixture { experts, inner_width: inner, .. }, width) =
            (self.mixture, self.config.width);
        let down_bias =
            net.tensor(["ffn_down_exps.bias", "mlp.experts.down_proj_bias"], &[experts, width])?;
        if net.is_gguf() {
            let [gates, values] = ["ffn_gate_exps.bias", "ffn_up_exps.bias"]
                .map(|name| net.tensor([name, ""], &[experts, inner]));
            let biases = [gates?, values?, down_bias].map(Some);
            return Ok(ExpertWeights {
                biases,
                ..self.mixture.fused_weights(net, width, ["", ""])?
            });
        }
        // Gates and values take turns.
        let [gates, values] =
            views::alternating(&self.matrices(net, "gate_up_proj", [2 * inner, width])?, 1);
        let both = net.tensor(["", "mlp.experts.gate_up_proj_bias"], &[experts, 2 * inner])?;
        let [gate_bias, value_bias] = [0, 1].map(|first| {
            views::changed(&both, experts * inner, move |all, at| all[2 * at + first])
        });
        let matrices = [gates, values, self.matrices(net, "down_proj", [width, inner])?];
        Ok(ExpertWeights { matrices, biases: [gate_bias, value_bias, down_bias].map(Some) })
    }

    /// transformers has them in MXFP4, or else transposed.
    fn matrices(
        &self,
        net: &mut Net,
        name: &str,
        [outputs, inputs]: [usize; 2],
    ) -> Result<Parameter, Error> {
        let (experts, name) = (self.mixture.experts, format!("mlp.experts.{name}"));
        match ["", &format!("{name}_blocks")] {
            blocks if net.has(blocks) => net.tensor(blocks, &[experts, outputs, inputs]),
            _ => Ok(views::transposed(
                &net.tensor(["", &name], &[experts, inputs, outputs])?,
                experts,
            )),
        }
    }
}

impl Transformer for GptOss {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let decoder =
            Decoder { feed_forward_norm: FEED_FORWARD_NORM, ..Decoder::new(&self.config) };
        let experts = |net: &mut Net, x| {
            let scores = self.mixture.scores(net, x, ROUTER[1])?;
            let (scores, weights) = (net.add_bias(scores, ROUTER)?, self.expert_weights(net)?);
            self.mixture.apply(
                net,
                x,
                (scores, Routing::top(self.mixture.chosen)),
                self.gate,
                weights,
            )
        };
        decoder.run(net, |net, _, x| self.attention(net, x), experts)
    }
}
