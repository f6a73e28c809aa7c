//! Every family in f64, a token at a time, and written to be read. It follows a `config.json`, and makes up
//! each tensor when it first needs it, so it is also what says which tensors a checkpoint has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::f64::consts::{FRAC_2_PI, TAU};
use std::rc::Rc;

use half::f16;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::reference::{Vector, add, dot};

/// A shape, and the values.
pub type Tensors = BTreeMap<String, (Vec<usize>, Rc<Vector>)>;

pub struct Twin {
    config: Value,
    pub tensors: RefCell<Tensors>,
}

/// What a layer has of the tokens so far.
#[derive(Clone, Default)]
struct Past {
    keys_and_values: Vec<[Vector; 2]>,
    convolved: Vec<Vector>,
    /// For each value, a number for each dimension of the keys.
    state: Vec<Vector>,
}

impl Twin {
    pub fn new(config: Value) -> Self {
        Self { config, tensors: RefCell::default() }
    }

    /// After each of `tokens`.
    pub fn logits(&self, tokens: &[u32]) -> Vec<Vector> {
        let (width, layers) = (self.count("hidden_size"), self.count("num_hidden_layers"));
        let table = self.tensor("model.embed_tokens.weight", &[self.count("vocab_size"), width]);
        let mut pasts = vec![Past::default(); layers];
        let step = |(position, &token): (usize, &u32)| {
            let factor = if self.is("gemma") {
                (width as f64).sqrt()
            } else {
                self.factor("embedding_multiplier")
            };
            let mut x = times(&table[token as usize * width..][..width], factor);
            let inputs = self.layer_inputs(&x, token as usize);
            for layer in 0..layers {
                x = self.layer(layer, position, &x, inputs.get(layer), &mut pasts);
            }
            let normed = self.norm("model.norm", &x, width);
            let logits = match self.config["tie_word_embeddings"] == true {
                true => table.chunks(width).map(|row| dot(row, &normed)).collect(),
                false => self.linear("lm_head", &normed, self.count("vocab_size")),
            };
            let logits = times(&logits, 1.0 / self.factor("logits_scaling"));
            let cap = self.config["final_logit_softcapping"].as_f64();
            logits
                .iter()
                .map(|&logit| cap.map_or(logit, |cap| cap * (logit / cap).tanh()))
                .collect()
        };
        tokens.iter().enumerate().map(step).collect()
    }

    fn layer(
        &self,
        layer: usize,
        position: usize,
        x: &[f64],
        input: Option<&Vector>,
        pasts: &mut [Past],
    ) -> Vector {
        let (name, residual) =
            (format!("model.layers.{layer}"), self.factor("residual_multiplier"));
        let norm = |part: &str, x: &[f64]| self.norm(&format!("{name}.{part}"), x, x.len());
        let normed = norm("input_layernorm", x);
        let update = match self.config["layer_types"][layer] == "linear_attention" {
            true => self.delta_net(&format!("{name}.linear_attn"), &normed, &mut pasts[layer]),
            false => self.attention(layer, position, &normed, pasts),
        };
        if !self.is("gemma") {
            let x = add(x, &times(&update, residual));
            return add(
                &x,
                &times(&self.feed_forward(&name, &norm("post_attention_layernorm", &x)), residual),
            );
        }

        let x = add(x, &norm("post_attention_layernorm", &update));
        let is_wide = self.config["use_double_wide_mlp"] == true && layer >= self.first_sharing();
        let inner = self.count("intermediate_size") * if is_wide { 2 } else { 1 };
        let mut update =
            self.dense(&format!("{name}.mlp"), &norm("pre_feedforward_layernorm", &x), inner);
        if self.config["enable_moe_block"] == true {
            let gains = self.tensor(&format!("{name}.router.scale"), &[x.len()]);
            let routed =
                times(&product(&unit_rms(&x, x.len()), &gains), 1.0 / (x.len() as f64).sqrt());
            let scores =
                self.linear(&format!("{name}.router.proj"), &routed, self.count("num_experts"));
            let sparse = self.experts(&name, &norm("pre_feedforward_layernorm_2", &x), &scores);
            update = add(
                &norm("post_feedforward_layernorm_1", &update),
                &norm("post_feedforward_layernorm_2", &sparse),
            );
        }
        let mut x = add(&x, &norm("post_feedforward_layernorm", &update));
        if let Some(input) = input {
            let gated = self.gated(
                &self.linear(&format!("{name}.per_layer_input_gate"), &x, input.len()),
                input,
            );
            let update = self.linear(&format!("{name}.per_layer_projection"), &gated, x.len());
            x = add(&x, &norm("post_per_layer_input_norm", &update));
        }
        if self.is("gemma4") {
            times(&x, self.tensor(&format!("{name}.layer_scalar"), &[1])[0])
        } else {
            x
        }
    }

    fn layer_inputs(&self, x: &[f64], token: usize) -> Vec<Vector> {
        let len @ 1.. = self.count("hidden_size_per_layer_input") else { return Vec::new() };
        let all = len * self.count("num_hidden_layers");
        let table =
            self.tensor("model.embed_tokens_per_layer.weight", &[self.count("vocab_size"), all]);
        let projected = times(
            &self.linear("model.per_layer_model_projection", x, all),
            1.0 / (x.len() as f64).sqrt(),
        );
        let projected = self.norm("model.per_layer_projection_norm", &projected, len);
        let both = add(&projected, &times(&table[token * all..][..all], (len as f64).sqrt()));
        both.chunks(len).map(|own| times(own, 0.5_f64.sqrt())).collect()
    }

    fn first_sharing(&self) -> usize {
        self.count("num_hidden_layers") - self.count("num_kv_shared_layers")
    }

    fn attention(&self, layer: usize, position: usize, x: &[f64], pasts: &mut [Past]) -> Vector {
        let (name, kinds) =
            (format!("model.layers.{layer}.self_attn"), &self.config["layer_types"]);
        let slides = self.count("sliding_window") > 0 && kinds[layer] != "full_attention";
        let is_global = self.is("gemma4") && !slides;
        let reuses_keys = is_global && self.config["attention_k_eq_v"] == true;
        let (heads, dim) = (
            self.count("num_attention_heads"),
            self.count(if is_global { "global_head_dim" } else { "head_dim" }),
        );
        let kv_len = dim
            * self.count(if reuses_keys {
                "num_global_key_value_heads"
            } else {
                "num_key_value_heads"
            });
        let affine = |part: &str, x: &[f64], len| {
            self.affine(&format!("{name}.{part}"), x, len, "attention_bias")
        };
        let turn = |part: &str, heads: Vector| {
            let has_norm = self.is("qwen3") || self.is("gemma");
            let normed =
                if has_norm { self.norm(&format!("{name}.{part}"), &heads, dim) } else { heads };
            if self.config["no_rope_layers"][layer] == 0 {
                normed
            } else {
                self.rope(&normed, dim, position, slides)
            }
        };

        let fused = self.is("phi3").then(|| affine("qkv_proj", x, heads * dim + 2 * kv_len));
        let project = |part, first: usize, len| {
            fused.as_ref().map_or_else(|| affine(part, x, len), |all| all[first..][..len].to_vec())
        };
        let (queries, gates) = if self.is("qwen3_5") {
            let both = affine("q_proj", x, 2 * heads * dim);
            [0, 1]
                .map(|first| {
                    Vector::from_iter(both.chunks(dim).skip(first).step_by(2).flatten().copied())
                })
                .into()
        } else {
            (project("q_proj", 0, heads * dim), Vector::new())
        };
        let rope = &self.config["rope_parameters"];
        let periods = (position as f64
            / rope["original_max_position_embeddings"].as_f64().unwrap_or(1.0))
        .floor();
        let queries = times(
            &turn("q_norm", queries),
            1.0 + rope["llama_4_scaling_beta"].as_f64().unwrap_or(0.0) * periods.ln_1p(),
        );

        let source = (0..self.first_sharing().min(layer + 1))
            .rfind(|&it| kinds[it] == kinds[layer])
            .unwrap();
        if source == layer {
            let keys = project("k_proj", heads * dim, kv_len);
            let values = if reuses_keys {
                keys.clone()
            } else {
                project("v_proj", heads * dim + kv_len, kv_len)
            };
            let values = if self.is("gemma4") { unit_rms(&values, dim) } else { values };
            // As the cache has them. Otherwise that rounding now and then changes a choice of experts.
            let rounded = |all: Vector| all.iter().map(|&it| f16::from_f64(it).to_f64()).collect();
            pasts[layer].keys_and_values.push([turn("k_norm", keys), values].map(rounded));
        }
        let past = &pasts[source].keys_and_values;
        let visible = &past
            [if slides { past.len().saturating_sub(self.count("sliding_window")) } else { 0 }..];
        let divisor = self.config["query_pre_attn_scalar"]
            .as_f64()
            .unwrap_or(if self.is("gemma4") { 1.0 } else { dim as f64 });
        let scale = self.config["attention_multiplier"].as_f64().unwrap_or(divisor.sqrt().recip());
        let mut attended = Vector::new();
        for (head, query) in queries.chunks(dim).enumerate() {
            let first = head / (heads * dim / kv_len) * dim;
            let weights = Vector::from_iter(
                visible.iter().map(|[keys, _]| (scale * dot(query, &keys[first..])).exp()),
            );
            let sink = self
                .is("gpt_oss")
                .then(|| self.tensor(&format!("{name}.sinks"), &[heads])[head].exp());
            let total = weights.iter().sum::<f64>() + sink.unwrap_or(0.0);
            let mixed = |at: usize| {
                visible.iter().zip(&weights).map(|([_, values], it)| values[at] * it).sum::<f64>()
            };
            attended.extend((first..first + dim).map(|at| mixed(at) / total));
        }
        attended.iter_mut().zip(gates).for_each(|(value, gate)| *value *= sigmoid(gate));
        affine("o_proj", &attended, x.len())
    }

    fn rope(&self, heads: &[f64], dim: usize, position: usize, slides: bool) -> Vector {
        let tables = &self.config["rope_parameters"];
        let table = tables
            .get(if slides { "sliding_attention" } else { "full_attention" })
            .unwrap_or(tables);
        let (number, kind) =
            (|key: &str| table[key].as_f64().unwrap_or(1.0), table["rope_type"].as_str().unwrap());
        let turning = (dim as f64 * number("partial_rotary_factor")) as usize / 2;
        let (pairs, factor) =
            (if kind == "proportional" { dim / 2 } else { turning }, number("factor"));
        let (base, context) = (number("rope_theta"), number("original_max_position_embeddings"));
        let pair_that_turns = |times: f64| pairs as f64 * (context / times / TAU).ln() / base.ln();
        let (mut first, mut last) = (pair_that_turns(32.0).max(0.0), pair_that_turns(1.0));
        if table["truncate"] != false {
            (first, last) = (first.floor(), last.ceil());
        }
        let mut turned = heads.to_vec();
        for pair in 0..turning {
            let slowed = ((pair as f64 - first) / (last - first)).clamp(0.0, 1.0);
            let (speed, amplitude) = match kind {
                "yarn" if table["mscale_all_dim"] == 1 => (1.0 - slowed + slowed / factor, 1.0),
                "yarn" => (1.0 - slowed + slowed / factor, 1.0 + 0.1 * factor.ln()),
                "longrope" => (
                    1.0 / table["long_factor"][pair].as_f64().unwrap(),
                    (1.0 + factor.ln() / context.ln()).sqrt(),
                ),
                _ => (1.0 / factor, 1.0),
            };
            let (sin, cos) =
                (position as f64 * speed / base.powf(pair as f64 / pairs as f64)).sin_cos();
            for head in turned.chunks_mut(dim) {
                let (x, y) = (head[pair] * amplitude, head[pairs + pair] * amplitude);
                (head[pair], head[pairs + pair]) = (x * cos - y * sin, y * cos + x * sin);
            }
        }
        turned
    }

    fn delta_net(&self, name: &str, x: &[f64], past: &mut Past) -> Vector {
        let [key_heads, key_dim, heads, dim, taps] = [
            "num_key_heads",
            "key_head_dim",
            "num_value_heads",
            "value_head_dim",
            "conv_kernel_dim",
        ]
        .map(|key| self.count(&format!("linear_{key}")));
        let (linear, keys_len) = (
            |part: &str, len| self.linear(&format!("{name}.in_proj_{part}"), x, len),
            key_heads * key_dim,
        );
        past.convolved.push(linear("qkv", 2 * keys_len + heads * dim));
        let filters =
            self.tensor(&format!("{name}.conv1d.weight"), &[2 * keys_len + heads * dim, 1, taps]);
        let mixed = Vector::from_iter(filters.chunks(taps).enumerate().map(|(channel, taps)| {
            let sum: f64 = past
                .convolved
                .iter()
                .rev()
                .zip(taps.iter().rev())
                .map(|(row, tap)| row[channel] * tap)
                .sum();
            sum * sigmoid(sum)
        }));
        let [rates, biases] =
            ["A_log", "dt_bias"].map(|part| self.tensor(&format!("{name}.{part}"), &[heads]));
        let (decays, strengths) = (linear("a", heads), linear("b", heads));
        past.state.resize(heads * dim, vec![0.0; key_dim]);
        let found = Vector::from_iter(past.state.iter_mut().enumerate().map(|(at, row)| {
            let head = at / dim;
            let [query, key] = [0, keys_len].map(|first| {
                let own = &mixed[first + head / (heads / key_heads) * key_dim..][..key_dim];
                times(own, 1.0 / (dot(own, own) + 1e-6).sqrt())
            });
            *row = times(
                row,
                (-rates[head].exp() * (decays[head] + biases[head]).exp().ln_1p()).exp(),
            );
            *row = add(
                row,
                &times(
                    &key,
                    (mixed[2 * keys_len + at] - dot(row, &key)) * sigmoid(strengths[head]),
                ),
            );
            dot(row, &query) / (key_dim as f64).sqrt()
        }));
        let gated =
            self.gated(&linear("z", heads * dim), &self.norm(&format!("{name}.norm"), &found, dim));
        self.linear(&format!("{name}.out_proj"), &gated, x.len())
    }

    fn feed_forward(&self, layer: &str, x: &[f64]) -> Vector {
        let (experts, mlp) =
            (self.count("num_local_experts") + self.count("num_experts"), format!("{layer}.mlp"));
        let router = match self.config["model_type"].as_str().unwrap() {
            _ if experts == 0 => return self.dense(&mlp, x, self.count("intermediate_size")),
            "mixtral" => "block_sparse_moe.gate",
            "granitemoe" => "block_sparse_moe.router.layer",
            "gpt_oss" => "mlp.router",
            _ => "mlp.gate",
        };
        let sparse = self.experts(
            layer,
            x,
            &self.affine(&format!("{layer}.{router}"), x, experts, "attention_bias"),
        );
        let inner @ 1.. = self.count("shared_expert_intermediate_size") else { return sparse };
        let gate = sigmoid(self.linear(&format!("{mlp}.shared_expert_gate"), x, 1)[0]);
        add(&sparse, &times(&self.dense(&format!("{mlp}.shared_expert"), x, inner), gate))
    }

    fn dense(&self, name: &str, x: &[f64], inner: usize) -> Vector {
        let affine =
            |part: &str, x: &[f64], len| self.affine(&format!("{name}.{part}"), x, len, "mlp_bias");
        let both = match self.is("phi3") {
            true => affine("gate_up_proj", x, 2 * inner),
            false => [affine("gate_proj", x, inner), affine("up_proj", x, inner)].concat(),
        };
        affine("down_proj", &self.gated(&both[..inner], &both[inner..]), x.len())
    }

    /// All are computed, so that all have tensors.
    fn experts(&self, layer: &str, x: &[f64], scores: &[f64]) -> Vector {
        let chosen = self.count("num_experts_per_tok") + self.count("top_k_experts");
        let is_chosen = |score: &f64| scores.iter().filter(|&other| other > score).count() < chosen;
        let rivals =
            scores.iter().filter(|it| is_chosen(it) || self.config["norm_topk_prob"] == false);
        let total: f64 = rivals.map(|score| score.exp()).sum();
        scores.iter().enumerate().fold(vec![0.0; x.len()], |sum, (expert, score)| {
            let gains = self
                .is("gemma4")
                .then(|| self.tensor(&format!("{layer}.router.per_expert_scale"), &[scores.len()]));
            let weight = f64::from(is_chosen(score)) * score.exp() / total
                * gains.map_or(1.0, |it| it[expert]);
            add(&sum, &times(&self.expert(layer, x, [expert, scores.len()]), weight))
        })
    }

    fn expert(&self, layer: &str, x: &[f64], [expert, count]: [usize; 2]) -> Vector {
        let inner = Some(self.count("moe_intermediate_size"))
            .filter(|&it| it > 0)
            .unwrap_or(self.count("intermediate_size"));
        let stacked = |name: &str, x: &[f64], len: usize| {
            let all = self.tensor(&format!("{layer}.{name}"), &[count, len, x.len()]);
            Vector::from_iter(
                all.chunks(x.len()).skip(expert * len).take(len).map(|row| dot(row, x)),
            )
        };
        let transposed = |name: &str, x: &[f64], len: usize| {
            let all = self.tensor(&format!("{layer}.mlp.experts.{name}"), &[count, x.len(), len]);
            let bias = self.tensor(&format!("{layer}.mlp.experts.{name}_bias"), &[count, len]);
            let rows = all.chunks(len).skip(expert * x.len()).zip(x);
            rows.fold(bias[expert * len..][..len].to_vec(), |sum, (row, &x)| {
                add(&sum, &times(row, x))
            })
        };
        let [both, down] = match self.config["model_type"].as_str().unwrap() {
            "qwen3_moe" => return self.dense(&format!("{layer}.mlp.experts.{expert}"), x, inner),
            "mixtral" => {
                let linear = |part, x: &[f64], len| {
                    self.linear(
                        &format!("{layer}.block_sparse_moe.experts.{expert}.{part}"),
                        x,
                        len,
                    )
                };
                return linear(
                    "w2",
                    &self.gated(&linear("w1", x, inner), &linear("w3", x, inner)),
                    x.len(),
                );
            }
            "gpt_oss" => {
                let limit = self.factor("swiglu_limit");
                let gated = |pair: &[f64]| {
                    let (gate, value) = (pair[0].min(limit), pair[1].clamp(-limit, limit));
                    gate * sigmoid(1.702 * gate) * (value + 1.0)
                };
                let gated = Vector::from_iter(
                    transposed("gate_up_proj", x, 2 * inner).chunks(2).map(gated),
                );
                return transposed("down_proj", &gated, x.len());
            }
            "granitemoe" => {
                ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"]
            }
            "gemma4_text" => ["experts.gate_up_proj", "experts.down_proj"],
            _ => ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
        };
        let both = stacked(both, x, 2 * inner);
        stacked(down, &self.gated(&both[..inner], &both[inner..]), x.len())
    }

    fn gated(&self, gates: &[f64], values: &[f64]) -> Vector {
        let gelu =
            |x: f64| x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        let is_gelu = self.is("gemma");
        gates
            .iter()
            .zip(values)
            .map(|(&x, value)| value * if is_gelu { gelu(x) } else { x * sigmoid(x) })
            .collect()
    }

    fn norm(&self, name: &str, x: &[f64], len: usize) -> Vector {
        let is_centred =
            self.is("gemma3") || self.is("qwen3_5") && !name.ends_with("linear_attn.norm");
        let gains = self.tensor(&format!("{name}.weight"), &[len]);
        product(
            &unit_rms(x, len),
            &Vector::from_iter(gains.iter().map(|gain| gain + f64::from(is_centred))),
        )
    }

    fn linear(&self, name: &str, x: &[f64], len: usize) -> Vector {
        self.tensor(&format!("{name}.weight"), &[len, x.len()])
            .chunks(x.len())
            .map(|row| dot(row, x))
            .collect()
    }

    /// With a bias, if this `setting` is true.
    fn affine(&self, name: &str, x: &[f64], len: usize, setting: &str) -> Vector {
        let sums = self.linear(name, x, len);
        if self.config[setting] == true {
            add(&sums, &self.tensor(&format!("{name}.bias"), &[len]))
        } else {
            sums
        }
    }

    /// Its values fit f32.
    fn tensor(&self, name: &str, shape: &[usize]) -> Rc<Vector> {
        let mut tensors = self.tensors.borrow_mut();
        let seed = tensors.len() as u64;
        let made_up = || {
            let (mut rng, size) = (
                Xoshiro256PlusPlus::seed_from_u64(seed),
                1.5 / (shape[shape.len() - 1] as f32).sqrt(),
            );
            let range = match shape {
                _ if name.ends_with("A_log") => -4.0..0.0,
                [_] if !name.ends_with("bias") => 0.3..0.9,
                _ => -size..size,
            };
            let values =
                (0..shape.iter().product()).map(|_| f64::from(rng.random_range(range.clone())));
            (shape.to_vec(), Rc::new(values.collect()))
        };
        Rc::clone(&tensors.entry(name.into()).or_insert_with(made_up).1)
    }

    fn is(&self, family: &str) -> bool {
        self.config["model_type"].as_str().unwrap().starts_with(family)
    }

    fn count(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap_or(0) as usize
    }

    fn factor(&self, key: &str) -> f64 {
        self.config[key].as_f64().unwrap_or(1.0)
    }
}

fn unit_rms(x: &[f64], len: usize) -> Vector {
    x.chunks(len)
        .flat_map(|own| times(own, 1.0 / (dot(own, own) / len as f64 + 1e-3).sqrt()))
        .collect()
}

fn times(x: &[f64], factor: f64) -> Vector {
    x.iter().map(|x| x * factor).collect()
}

/// The `factors` repeat.
fn product(x: &[f64], factors: &[f64]) -> Vector {
    x.iter().zip(factors.iter().cycle()).map(|(x, factor)| x * factor).collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}
