//! Qwen3.5, dense and MoE: three layers of the gated delta rule for each of gated attention, whose RoPE turns a
//! quarter of each head. The mixture has a shared expert too.

use graph::op::Gate;
use graph::{Parameter, Tensor};

use super::llama::{self, ATTENTION_OUTPUT, Decoder, KEYS, QUERIES, VALUES};
use super::qwen3::{self, KEY_NORM, QUERY_NORM};
use super::shared::{Config, Kept, Layers, Mixture, Net, views};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::{Name, Settings};

pub(super) const DENSE: Architecture = Architecture {
    in_gguf: "qwen35",
    in_transformers: &["Qwen3_5"],
    defaults: r#"{ "head_dim": 256, "partial_rotary_factor": 0.25 }"#,
    configure: |settings| Qwen35::read(settings, None, Config::FEED_FORWARD_WIDTH),
};

pub(super) const MIXTURE: Architecture = Architecture {
    in_gguf: "qwen35moe",
    in_transformers: &["Qwen3_5Moe"],
    configure: |settings| {
        let mixture = Mixture::required(settings, Mixture::CHOSEN, Mixture::INNER_WIDTH)?;
        Qwen35::read(
            settings,
            Some(mixture),
            ["expert_shared_feed_forward_length", "shared_expert_intermediate_size"],
        )
    },
    ..DENSE
};

const FEED_FORWARD_NORM: Name = ["post_attention_norm", "post_attention_layernorm"];
const SHARED_EXPERT: [Name; 3] = [
    ["ffn_gate_shexp", "mlp.shared_expert.gate_proj"],
    ["ffn_up_shexp", "mlp.shared_expert.up_proj"],
    ["ffn_down_shexp", "mlp.shared_expert.down_proj"],
];
const SHARED_GATE: Name = ["ffn_gate_inp_shexp", "mlp.shared_expert_gate"];
const ALL_HEADS: Name = ["attn_qkv", "linear_attn.in_proj_qkv"];
const OUTPUT_GATES: Name = ["attn_gate", "linear_attn.in_proj_z"];
const STRENGTHS: Name = ["ssm_beta", "linear_attn.in_proj_b"];
const DECAYS: Name = ["ssm_alpha", "linear_attn.in_proj_a"];
const TAPS: Name = ["ssm_conv1d", "linear_attn.conv1d"];
const RATES: Name = ["ssm_a", "linear_attn.A_log"];
const DECAY_BIASES: Name = ["ssm_dt.bias", "linear_attn.dt_bias"];
const DELTA_NORM: Name = ["ssm_norm", "linear_attn.norm"];
const DELTA_OUTPUT: Name = ["ssm_out", "linear_attn.out_proj"];

#[derive(Debug)]
struct Qwen35 {
    config: Config,
    recurrent: Layers,
    delta: DeltaNet,
    /// Of the dense network, or of the shared expert.
    inner_width: usize,
    mixture: Option<Mixture>,
}

#[derive(Clone, Copy, Debug)]
struct DeltaNet {
    key_heads: usize,
    key_dim: usize,
    value_heads: usize,
    value_dim: usize,
    taps: usize,
}

impl Qwen35 {
    fn read(
        settings: &Settings,
        mixture: Option<Mixture>,
        inner_width: Name,
    ) -> Result<Box<dyn Transformer>, Error> {
        let (config, heads) =
            (Config::read(settings)?, ["ssm.time_step_rank", "linear_num_value_heads"]);
        let (key_heads, value_heads) =
            (settings.count(["ssm.group_count", "linear_num_key_heads"])?, settings.count(heads)?);
        if !value_heads.is_multiple_of(key_heads) {
            return Err(settings.error(
                heads,
                format!("({value_heads}) must be a multiple of the {key_heads} heads of keys"),
            ));
        }
        let values = settings.count(["ssm.inner_size", "linear_value_head_dim"])?;
        let delta = DeltaNet {
            key_heads,
            key_dim: settings.count(["ssm.state_size", "linear_key_head_dim"])?,
            value_heads,
            value_dim: if settings.is_gguf() { values.div_ceil(value_heads) } else { values },
            taps: settings.count(["ssm.conv_kernel", "linear_conv_kernel_dim"])?,
        };
        let usual = Layers::AllButEvery(
            settings.optional_count(["full_attention_interval"; 2])?.unwrap_or(4),
        );
        let recurrent = Layers::of_kind(
            settings,
            "attention.recurrent_layers",
            "linear_attention",
            config.layers,
        )?
        .unwrap_or(usual);
        Ok(Box::new(Self {
            config,
            recurrent,
            delta,
            inner_width: settings.count(inner_width)?,
            mixture,
        }))
    }

    fn gated_attention(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let config @ &Config { width, heads, kv_heads, head_dim, norm_epsilon, .. } = &self.config;
        // Each head's queries are followed by its gates.
        let both = net.weights(QUERIES, &[(heads * head_dim).saturating_mul(2), width])?;
        let [queries, gates] = views::alternating(&both, head_dim).map(|part| net.product(x, part));
        let [keys, values] = [KEYS, VALUES].map(|name| net.linear(x, name, kv_heads * head_dim));
        let [queries, keys] = [(queries?, QUERY_NORM), (keys?, KEY_NORM)].map(|(heads, name)| {
            let normed = net.centred_rms_norm(heads, name, head_dim, norm_epsilon)?;
            net.rope(normed, &config.rope, head_dim)
        });
        let attended = net.attention([queries?, keys?, values?], config, None)?;
        let gated = net.graph.gated(Gate::Sigmoid, gates?, attended)?;
        net.linear(gated, ATTENTION_OUTPUT, width)
    }

    fn delta_net(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let (DeltaNet { key_heads, key_dim, value_heads: heads, value_dim, taps }, width) =
            (self.delta, self.config.width);
        let lens = [key_heads * key_dim, key_heads * key_dim, heads * value_dim];
        let (channels, is_gguf) = (lens.into_iter().fold(0, usize::saturating_add), net.is_gguf());
        let [all_heads, gates] = apart_or_fused(
            net,
            [ALL_HEADS, OUTPUT_GATES],
            "attn_qkv_gate",
            [channels, lens[2]],
            width,
        )?;
        let [strengths, decays] =
            apart_or_fused(net, [STRENGTHS, DECAYS], "ssm_beta_alpha", [heads; 2], width)?;
        let all_taps = net.sensitive_weights(TAPS, &[channels, taps])?;

        // GGUF has the first head of values of each head of keys, then the second, and so on.
        let sharers = heads / key_heads;
        let stored = move |head: usize| {
            if is_gguf { head % sharers * key_heads + head / sharers } else { head }
        };
        let grouped = |part: &Parameter| {
            let len = part.rows() / heads;
            views::rows(part, part.rows(), move |row| stored(row / len) * len + row % len)
        };
        let [weights, taps] = [all_heads, all_taps].map(|whole| {
            let [queries, keys, values] = views::split(&whole, lens);
            [queries, keys, grouped(&values)]
        });
        let states = net.inputs.states.expect("a plan has cells for a model with states");
        let [queries, keys, values] = [0, 1, 2].map(|at| -> Output {
            let projected = net.product(x, weights[at].clone())?;
            Ok(net.graph.causal_convolution(projected, taps[at].clone(), states)?)
        });
        let [gates, decays, strengths] =
            [gates, decays, strengths].map(|part| net.product(x, grouped(&part)));
        // transformers has the logarithms of the rates' sizes.
        let rate =
            move |all: &[f32], head| if is_gguf { all[stored(head)] } else { -all[head].exp() };
        let rates = views::changed(&net.tensor(RATES, &[heads])?, heads, rate);
        let biases =
            views::changed(&net.tensor(DECAY_BIASES, &[heads])?, heads, move |all, head| {
                all[stored(head)]
            });
        let inputs = [queries?, keys?, values?, decays?, strengths?];
        let remembered = net.graph.delta_rule(inputs, key_dim, [rates, biases], states)?;
        net.count_heads(
            [heads, key_heads, value_dim],
            Kept::State(lens[2] * key_dim + channels * self.delta.taps),
        );

        let normed = net.rms_norm(remembered, DELTA_NORM, value_dim, self.config.norm_epsilon)?;
        let gated = net.graph.gated(Gate::Silu, gates?, normed)?;
        // The last product's columns lie in blocks, so its input follows their order.
        let gated = if is_gguf { net.graph.shuffle(gated, [key_heads, sharers])? } else { gated };
        net.linear(gated, DELTA_OUTPUT, width)
    }

    fn feed_forward(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let Some(mixture) = self.mixture else {
            return llama::swiglu(net, &self.config, x, self.inner_width);
        };
        let sparse = qwen3::experts(net, x, mixture, true)?;
        let shared = net.feed_forward(x, SHARED_EXPERT, (Gate::Silu, self.inner_width), false)?;
        let weights = net.sensitive_weights(SHARED_GATE, &[1, x.columns()])?;
        let gate = net.product(x, weights)?;
        let shared = net.graph.gated(Gate::Sigmoid, gate, shared)?;
        Ok(net.graph.add(sparse, shared)?)
    }
}

/// Two matrices with these numbers of rows. Later GGUF files have both in one, which is called `fused`.
fn apart_or_fused(
    net: &mut Net,
    names: [Name; 2],
    fused: &str,
    lens: [usize; 2],
    width: usize,
) -> Result<[Parameter; 2], Error> {
    if net.is_gguf() && net.has([&format!("{fused}.weight"), ""]) {
        return Ok(views::split(
            &net.weights([fused, ""], &[lens[0].saturating_add(lens[1]), width])?,
            lens,
        ));
    }
    Ok([net.weights(names[0], &[lens[0], width])?, net.weights(names[1], &[lens[1], width])?])
}

impl Transformer for Qwen35 {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let decoder = Decoder {
            config: &self.config,
            feed_forward_norm: FEED_FORWARD_NORM,
            has_centred_norms: true,
        };
        let attention = |net: &mut Net, layer, x| match self.recurrent.has(layer) {
            true => self.delta_net(net, x),
            false => self.gated_attention(net, x),
        };
        decoder.run(net, attention, |net, x| self.feed_forward(net, x))
    }
}
