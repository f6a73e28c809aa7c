//! Gemma 4: Gemma 3, with longer heads in the full layers. The small models give each layer an input of its
//! own, and their later layers use earlier ones' keys and values. The mixture has its experts beside the
//! dense network.

use std::collections::BTreeMap;

use graph::op::{Gate, Routing};
use graph::{Parameter, Tensor};
use serde_json::Value;

use super::gemma3::{self, AFTER_ATTENTION, AFTER_FEED_FORWARD, BEFORE_FEED_FORWARD};
use super::llama::{self, ATTENTION_NORM, Decoder, FEED_FORWARD, KEYS, LAYER, QUERIES, VALUES};
use super::qwen3::{KEY_NORM, QUERY_NORM};
use super::shared::{Config, Mixture, Net, Rope, views};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::{Name, Settings};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "gemma4",
    in_transformers: &["Gemma4"],
    defaults: r#"{
        "head_dim": 256, "global_head_dim": 512, "sliding_window": 512, "hidden_size_per_layer_input": 256,
        "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true
    }"#,
    configure: Gemma4::read,
};

const INPUT_TABLE: Name = ["per_layer_token_embd", "model.embed_tokens_per_layer"];
const INPUT_PROJECTION: Name = ["per_layer_model_proj", "model.per_layer_model_projection"];
const INPUT_NORM: Name = ["per_layer_proj_norm", "model.per_layer_projection_norm"];
const INPUT_GATE: Name = ["inp_gate", "per_layer_input_gate"];
const INPUT_UPDATE: Name = ["proj", "per_layer_projection"];
const AFTER_INPUT: Name = ["post_norm", "post_per_layer_input_norm"];
const AFTER_DENSE: Name = ["post_ffw_norm_1", "post_feedforward_layernorm_1"];
const BEFORE_EXPERTS: Name = ["pre_ffw_norm_2", "pre_feedforward_layernorm_2"];
const AFTER_EXPERTS: Name = ["post_ffw_norm_2", "post_feedforward_layernorm_2"];
const ROUTER_GAINS: Name = ["ffn_gate_inp.scale", "router.scale"];
const EXPERT_GAINS: Name = ["ffn_down_exps.scale", "router.per_expert_scale"];
const LAYER_SCALE: Name = ["layer_output_scale.weight", "layer_scalar"];

#[derive(Debug)]
struct Gemma4 {
    /// For each kind of layer.
    full: Config,
    sliding: Config,
    /// Those before it have keys and values of their own.
    first_sharing: usize,
    /// Of the layers before that, and of the others.
    inner_widths: [usize; 2],
    /// Of each layer's own input. It is 0 if there is none.
    input_width: usize,
    mixture: Option<Mixture>,
    logit_cap: Option<f32>,
}

type KeysAndValues = Option<[Tensor<f32>; 2]>;

impl Gemma4 {
    fn read(settings: &Settings) -> Result<Box<dyn Transformer>, Error> {
        let config = Config { attention_scale: 1.0, ..gemma3::read_config(settings)? };
        let last = config.layers - 1;
        // transformers 5 has a table for each layer that differs. The last is always a full one.
        let tables = settings
            .optional::<BTreeMap<String, Value>>(["", "per_layer_config"])?
            .unwrap_or_default();
        let table =
            tables.keys().find(|layer| layer.parse() == Ok(last)).cloned().unwrap_or_default();
        let of_last =
            |key| settings.optional_count(["", &format!("per_layer_config/{table}/{key}")]);
        let older_heads = match settings.optional(["", "attention_k_eq_v"])? {
            Some(true) => settings.optional_count(["", "num_global_key_value_heads"])?,
            _ => None,
        };
        let listed_heads = settings.count_of_layer(Config::KV_HEADS, last)?;
        let kv_heads = of_last("num_key_value_heads")?
            .or(older_heads)
            .or(listed_heads)
            .unwrap_or(config.heads);
        let head_dim = of_last("head_dim")?
            .map_or_else(|| settings.count(["attention.key_length", "global_head_dim"]), Ok)?;
        let mut full = config.clone().with_heads(settings, kv_heads, head_dim)?;
        full.rope = Rope::read(settings, head_dim, config.max_context)?;

        let (kv_heads, head_dim) =
            (config.kv_heads, settings.count(["attention.key_length_swa", "head_dim"])?);
        let mut sliding = config.with_heads(settings, kv_heads, head_dim)?;
        sliding.rope = gemma3::sliding_rope(settings, head_dim)?;

        let inner_width = |layer| {
            let width = settings.count_of_layer(Config::FEED_FORWARD_WIDTH, layer)?;
            width.ok_or_else(|| settings.error(Config::FEED_FORWARD_WIDTH, "is missing"))
        };
        let times =
            if settings.optional(["", "use_double_wide_mlp"])? == Some(true) { 2 } else { 1 };
        let sharing = ["attention.shared_kv_layers", "num_kv_shared_layers"];
        let first_sharing = full.layers.saturating_sub(settings.count_or_zero(sharing)?);
        let has_source =
            |layer| (0..first_sharing).any(|it| full.window_of(it) == full.window_of(layer));
        if first_sharing <= last && ![first_sharing, last].into_iter().all(has_source) {
            return Err(settings.error(sharing, "leaves a kind of layer without keys and values"));
        }
        let mixture = match settings.optional(["", "enable_moe_block"])? {
            Some(false) => None,
            _ => Mixture::read(
                settings,
                ["expert_used_count", "top_k_experts"],
                Mixture::INNER_WIDTH,
            )?,
        };
        Ok(Box::new(Self {
            inner_widths: [inner_width(0)?, times * inner_width(last)?],
            input_width: settings.count_or_zero([
                "embedding_length_per_layer_input",
                "hidden_size_per_layer_input",
            ])?,
            logit_cap: gemma3::logit_cap(settings)?,
            full,
            sliding,
            first_sharing,
            mixture,
        }))
    }

    /// Those of all layers, side by side.
    fn layer_inputs(&self, net: &mut Net, embedded: Tensor<f32>) -> Output {
        let (&Config { layers, width, vocabulary, norm_epsilon, .. }, len) =
            (&self.full, self.input_width);
        let projected = net.linear(embedded, INPUT_PROJECTION, layers * len)?;
        let projected = net.graph.scale(projected, (width as f32).sqrt().recip());
        let projected = net.rms_norm(projected, INPUT_NORM, len, norm_epsilon)?;
        let looked_up = net.embed(INPUT_TABLE, vocabulary, layers * len)?;
        let looked_up = net.graph.scale(looked_up, (len as f32).sqrt());
        let both = net.graph.add(projected, looked_up)?;
        Ok(net.graph.scale(both, std::f32::consts::FRAC_1_SQRT_2))
    }

    /// `latest` are those of the last layer of each kind that has its own.
    fn attention(
        &self,
        net: &mut Net,
        layer: usize,
        x: Tensor<f32>,
        latest: &mut [KeysAndValues; 2],
    ) -> Output {
        let slides = self.full.window_of(layer).is_some();
        let (config, latest) =
            (if slides { &self.sliding } else { &self.full }, &mut latest[usize::from(slides)]);
        let Config {
            heads,
            kv_heads,
            head_dim,
            norm_epsilon,
            biases: [has_bias, ..],
            ref rope,
            ..
        } = *config;
        let turn = |net: &mut Net, heads, norm| {
            let normed = net.rms_norm(heads, norm, head_dim, norm_epsilon)?;
            net.rope(normed, rope, head_dim)
        };
        let queries = net.affine(x, QUERIES, heads * head_dim, has_bias)?;
        let queries = turn(net, queries, QUERY_NORM)?;
        let [keys, values] = match *latest {
            Some(shared) if layer >= self.first_sharing => {
                [KEYS, VALUES, KEY_NORM].into_iter().for_each(|unused| net.ignore(unused));
                shared
            }
            _ => {
                let keys = net.affine(x, KEYS, kv_heads * head_dim, has_bias)?;
                // Some full layers make their values of the same product.
                let has_own = slides || net.has(["attn_v.weight", "self_attn.v_proj.weight"]);
                let values = if has_own {
                    net.affine(x, VALUES, kv_heads * head_dim, has_bias)?
                } else {
                    keys
                };
                let values = net.graph.rms_norm_by(
                    values,
                    Parameter::vector("ones", vec![1.0; head_dim]),
                    norm_epsilon,
                )?;
                *latest.insert([turn(net, keys, KEY_NORM)?, values])
            }
        };
        llama::attend(net, config, [queries, keys, values])
    }

    fn feed_forward(&self, net: &mut Net, layer: usize, x: Tensor<f32>) -> Output {
        let (decoder, Config { width, norm_epsilon, .. }) = (Decoder::new(&self.full), &self.full);
        let inner_width = self.inner_widths[usize::from(layer >= self.first_sharing)];
        let normed = decoder.norm(net, x, BEFORE_FEED_FORWARD)?;
        let dense = net.feed_forward(normed, FEED_FORWARD, (Gate::Gelu, inner_width), false)?;
        let Some(mixture) = self.mixture else { return Ok(dense) };
        let dense = decoder.norm(net, dense, AFTER_DENSE)?;

        let (gains, root) = (net.tensor(ROUTER_GAINS, &[*width])?, (*width as f32).sqrt());
        let normed = net.graph.rms_norm_by(
            x,
            views::changed(&gains, *width, move |all, at| all[at] / root),
            *norm_epsilon,
        )?;
        let (scores, mut routing) =
            (mixture.scores(net, normed, "router.proj")?, Routing::top(mixture.chosen));
        routing.gains = Some(net.tensor(EXPERT_GAINS, &[mixture.experts])?);
        let weights =
            mixture.fused_weights(net, *width, ["experts.gate_up_proj", "experts.down_proj"])?;
        let normed = decoder.norm(net, x, BEFORE_EXPERTS)?;
        let sparse = mixture.apply(net, normed, (scores, routing), Gate::Gelu, weights)?;
        let sparse = decoder.norm(net, sparse, AFTER_EXPERTS)?;
        net.add(dense, sparse)
    }
}

impl Transformer for Gemma4 {
    fn config(&self) -> &Config {
        &self.full
    }

    fn forward(&self, net: &mut Net) -> Output {
        let (decoder, len, mut latest) = (Decoder::new(&self.full), self.input_width, [None; 2]);
        let mut x = decoder.embed(net)?;
        let inputs = (len > 0).then(|| self.layer_inputs(net, x)).transpose()?;
        for layer in 0..self.full.layers {
            net.enter_layer(LAYER, layer);
            let normed = decoder.norm(net, x, ATTENTION_NORM)?;
            let update = self.attention(net, layer, normed, &mut latest)?;
            let update = decoder.norm(net, update, AFTER_ATTENTION)?;
            x = net.add(update, x)?;

            let update = self.feed_forward(net, layer, x)?;
            let update = decoder.norm(net, update, AFTER_FEED_FORWARD)?;
            x = net.add(update, x)?;

            if let Some(inputs) = inputs {
                let (gates, own) = (
                    net.linear(x, INPUT_GATE, len)?,
                    net.graph.columns(inputs, layer * len..(layer + 1) * len)?,
                );
                let gated = net.gated(Gate::Gelu, gates, own)?;
                let update = net.linear(gated, INPUT_UPDATE, self.full.width)?;
                let update = decoder.norm(net, update, AFTER_INPUT)?;
                x = net.add(update, x)?;
            }
            let scale = net.tensor(LAYER_SCALE, &[1])?.read_all()?[0];
            x = net.graph.scale(x, scale);
        }
        let logits = decoder.logits(net, x)?;
        Ok(self.logit_cap.map_or(logits, |cap| net.graph.soft_cap(logits, cap)))
    }
}
