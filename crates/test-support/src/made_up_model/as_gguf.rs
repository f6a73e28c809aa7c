//! The same model as llama.cpp's converter would write it.

use serde_json::json;

use super::{
    CHAT_TEMPLATE, FEED_FORWARD, HEAD_DIM, HEADS, KV_HEADS, LAYERS, MadeUpModel, token_texts,
};
use crate::gguf_file::{Contents, Tensor};
use crate::stored_blocks;

const RENAMED: [(&str, &str); 16] = [
    ("model.layers", "blk"),
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("Mistral", "Llama"),
];

fn renamed(name: &str) -> String {
    RENAMED.iter().fold(name.into(), |name, (old, new)| name.replace(old, new))
}

impl MadeUpModel {
    /// In F32.
    pub fn as_gguf(&mut self) -> Contents {
        self.as_gguf_of(|_| "F32")
    }

    /// `choose` gives a type to each matrix whose rows are whole blocks of 256. For any but F32 it
    /// gets new random values, in [`MadeUpModel::tensors`] too.
    pub fn as_gguf_of(&mut self, mut choose: impl FnMut(&str) -> &'static str) -> Contents {
        let architecture = renamed(self.recipe.family).to_lowercase();
        let tensors = self.tensors.iter_mut().zip(0..).map(|((name, rows), seed)| {
            let (name, columns) = (renamed(name), rows[0].len());
            let kind = if rows.len() > 1 && columns % 256 == 0 { choose(&name) } else { "F32" };
            let mut stored =
                Vec::from_iter(rows.iter_mut().zip(seed * 1000..).map(|(row, seed)| {
                    if kind == "F32" {
                        return bytemuck::cast_slice(row).to_vec();
                    }
                    let bytes = stored_blocks::random(kind, columns, seed);
                    *row = stored_blocks::decode(kind, &bytes);
                    bytes
                }));
            if architecture == "llama" && (name.contains("attn_q") || name.contains("attn_k")) {
                let paired = |head: &[Vec<u8>]| {
                    Vec::from_iter(
                        (0..HEAD_DIM).map(|at| head[at / 2 + at % 2 * HEAD_DIM / 2].clone()),
                    )
                };
                stored = stored.chunks(HEAD_DIM).flat_map(paired).collect();
            }
            let shape = [rows.len(), columns][usize::from(rows.len() == 1)..].to_vec();
            Tensor { name, shape, kind: stored_blocks::describe(kind).1, bytes: stored.concat() }
        });
        let tensors = tensors.collect();

        let kinds = (0..token_texts().count()).map(|id| match id {
            ..3 => 3,
            3..259 => 6,
            _ => 1,
        });
        let mut metadata = json!({
            "general.architecture": architecture,
            "tokenizer.chat_template": CHAT_TEMPLATE,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.add_space_prefix": false,
            "tokenizer.ggml.tokens": Vec::from_iter(token_texts()),
            "tokenizer.ggml.token_type": Vec::from_iter(kinds),
        });
        let sizes = json!({
            "block_count": LAYERS, "embedding_length": self.recipe.width, "context_length": 300,
            "feed_forward_length": FEED_FORWARD, "attention.head_count": HEADS,
            "attention.head_count_kv": KV_HEADS, "attention.key_length": HEAD_DIM,
            "attention.layer_norm_rms_epsilon": 1e-3, "rope.freq_base": 500.0,
        });
        for (key, value) in sizes.as_object().unwrap() {
            metadata[format!("{architecture}.{key}")] = value.clone();
        }
        Contents { metadata, tensors }
    }
}
