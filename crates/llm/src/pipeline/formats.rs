//! The tensors that a model has, and what they take in memory.

use cpu_kernels::WeightFormat;

use crate::Checkpoint;
use crate::checkpoint::{Config, Family};

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const OUTPUT: &str = "output.weight";
pub(super) const FINAL_NORM: &str = "output_norm.weight";

pub(crate) struct Wanted {
    /// In GGUF.
    pub name: String,
    pub in_transformers: String,
    pub shape: Vec<usize>,
}

pub(crate) fn wanted_tensors(config: &Config) -> impl Iterator<Item = Wanted> {
    of_ends(config).chain((0..config.layers).flat_map(|layer| of_layer(config, layer)))
}

/// Those before the first layer and after the last.
fn of_ends(config: &Config) -> impl Iterator<Item = Wanted> {
    let table = vec![config.vocabulary, config.width];
    let output = (!config.tied_embeddings).then(|| (OUTPUT, "lm_head.weight", table.clone()));
    let others = [
        (EMBEDDING, "model.embed_tokens.weight", table),
        (FINAL_NORM, "model.norm.weight", vec![config.width]),
    ];
    (others.into_iter().chain(output)).map(|(name, other, shape)| Wanted {
        name: name.into(),
        in_transformers: other.into(),
        shape,
    })
}

fn of_layer(config: &Config, layer: usize) -> impl Iterator<Item = Wanted> {
    let Config { width, feed_forward_width: inner, head_dim, .. } = *config;
    let (queries, keys) = (config.heads * head_dim, config.kv_heads * head_dim);
    let common = [
        ("attn_norm.weight", "input_layernorm.weight", vec![width]),
        ("attn_q.weight", "self_attn.q_proj.weight", vec![queries, width]),
        ("attn_k.weight", "self_attn.k_proj.weight", vec![keys, width]),
        ("attn_v.weight", "self_attn.v_proj.weight", vec![keys, width]),
        ("attn_output.weight", "self_attn.o_proj.weight", vec![width, queries]),
        ("ffn_norm.weight", "post_attention_layernorm.weight", vec![width]),
        ("ffn_gate.weight", "mlp.gate_proj.weight", vec![inner, width]),
        ("ffn_up.weight", "mlp.up_proj.weight", vec![inner, width]),
        ("ffn_down.weight", "mlp.down_proj.weight", vec![width, inner]),
    ];
    let own = match config.family {
        Family::Llama => Vec::new(),
        Family::Qwen2 => vec![
            ("attn_q.bias", "self_attn.q_proj.bias", vec![queries]),
            ("attn_k.bias", "self_attn.k_proj.bias", vec![keys]),
            ("attn_v.bias", "self_attn.v_proj.bias", vec![keys]),
        ],
        Family::Qwen3 => vec![
            ("attn_q_norm.weight", "self_attn.q_norm.weight", vec![head_dim]),
            ("attn_k_norm.weight", "self_attn.k_norm.weight", vec![head_dim]),
        ],
    };
    common.into_iter().chain(own).map(move |(name, other, shape)| Wanted {
        name: format!("blk.{layer}.{name}"),
        in_transformers: format!("model.layers.{layer}.{other}"),
        shape,
    })
}

/// The cost of the output layer for one token, counted in ordinary layers.
pub(crate) fn output_cost(config: &Config) -> f64 {
    let weights: usize =
        of_layer(config, 0).map(|wanted| wanted.shape.iter().product::<usize>()).sum();
    (config.vocabulary * config.width) as f64 / weights as f64
}

/// A checkpoint's matrices, as they will be in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Formats<'a> {
    pub checkpoint: &'a Checkpoint,
    pub quantize: Option<WeightFormat>,
}

impl Formats<'_> {
    pub fn of(self, name: &str) -> WeightFormat {
        let (stored, size) = (self.checkpoint.tensor(name).format(), |format: &WeightFormat| {
            format.matrix_bytes(1, 256)
        });
        match self.quantize {
            None => stored,
            // Fewer than 8 bits cost these two far more accuracy than they save memory.
            Some(format) if [EMBEDDING, OUTPUT].contains(&name) => std::cmp::max_by_key(
                std::cmp::min_by_key(stored, WeightFormat::Q8_0, size),
                format,
                size,
            ),
            Some(format) => format,
        }
    }

    pub fn bytes_of_ends(self) -> u64 {
        self.bytes(of_ends(&self.checkpoint.config))
    }

    pub fn bytes_of_layer(self, layer: usize) -> u64 {
        self.bytes(of_layer(&self.checkpoint.config, layer))
    }

    fn bytes(self, tensors: impl Iterator<Item = Wanted>) -> u64 {
        let bytes = tensors.map(|Wanted { name, shape, .. }| match shape[..] {
            [rows, columns] => self.of(&name).matrix_bytes(rows, columns),
            _ => shape[0] * size_of::<f32>(),
        });
        bytes.sum::<usize>() as u64
    }
}
