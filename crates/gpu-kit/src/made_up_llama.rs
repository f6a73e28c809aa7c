//! The language models that the kit makes up, as GGUF files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use test_support::gguf_file::{Contents, Tensor};
use test_support::stored_blocks;

use crate::Scale;

/// Larger matrices repeat these rows.
const RANDOM_ROWS: usize = 1021;

#[derive(Clone, Copy)]
pub struct Llama {
    layers: usize,
    width: usize,
    feed_forward: usize,
    heads: usize,
    kv_heads: usize,
    vocabulary: usize,
    /// Whether they share their bytes in the file. In memory they never do.
    repeats_layers: bool,
}

/// A saved one.
pub struct File {
    pub path: PathBuf,
    /// What decoding a token must read: all but the embedding.
    pub step_bytes: usize,
}

impl Llama {
    const LLAMA_3_8B: Self = Self {
        layers: 32,
        width: 4096,
        feed_forward: 14_336,
        heads: 32,
        kv_heads: 8,
        vocabulary: 128_256,
        repeats_layers: true,
    };
    const SMALLEST: Self = Self {
        layers: 2,
        width: 256,
        feed_forward: 256,
        heads: 2,
        kv_heads: 1,
        vocabulary: 263,
        repeats_layers: false,
    };

    pub fn to_time(scale: Scale) -> Self {
        if scale == Scale::Card { Self::LLAMA_3_8B } else { Self::SMALLEST }
    }

    pub fn to_check(scale: Scale) -> Self {
        let larger =
            Self { layers: 4, feed_forward: 1280, heads: 4, vocabulary: 1001, ..Self::SMALLEST };
        if scale == Scale::Card { larger } else { Self::SMALLEST }
    }

    /// In the order of `torch_llama.py`.
    pub fn sizes(self) -> [usize; 6] {
        [self.layers, self.width, self.feed_forward, self.heads, self.kv_heads, self.vocabulary]
    }

    /// The `format` is F16, Q8_0 or Q4_K_M.
    pub fn save(self, format: &str, folder: &Path) -> Result<File> {
        let (mut tensors, mut step_bytes) = (Vec::<Tensor>::new(), 0);
        for (name, shape, needs_more_bits) in self.tensors() {
            let kind = match format {
                _ if shape.len() == 1 => "F32",
                "Q4_K_M" if needs_more_bits => "Q6_K",
                "Q4_K_M" => "Q4_K",
                plain => plain,
            };
            let ((_, id, values, bytes), count) =
                (stored_blocks::describe(kind), shape.iter().product::<usize>());
            let (len, seed) = (count / values * bytes, tensors.len() as u64);
            let is_known = tensors.iter().any(|other| other.kind == id && other.shape == shape);
            let bytes = match shape[..] {
                _ if is_known && self.repeats_layers => Vec::new(),
                [rows, columns] => {
                    let random = stored_blocks::random(kind, rows.min(RANDOM_ROWS) * columns, seed);
                    random.into_iter().cycle().take(len).collect()
                }
                _ => 1_f32.to_le_bytes().repeat(count),
            };
            step_bytes += if name == "token_embd" { 0 } else { len };
            tensors.push(Tensor { name: name + ".weight", shape, kind: id, bytes });
        }
        let path = folder.join(format!("llama-{}-{format}.gguf", self.layers));
        fs::write(&path, Contents { metadata: self.metadata(), tensors }.bytes())?;
        Ok(File { path, step_bytes })
    }

    /// Each one's name and shape, and whether llama.cpp gives it six bits in Q4_K_M.
    fn tensors(self) -> Vec<(String, Vec<usize>, bool)> {
        let Self { layers, width, feed_forward, vocabulary, .. } = self;
        let (keys, eighth) = (width / self.heads * self.kv_heads, layers / 8);
        let mut all = vec![
            ("token_embd".into(), vec![vocabulary, width], false),
            ("output_norm".into(), vec![width], false),
            ("output".into(), vec![vocabulary, width], true),
        ];
        for layer in 0..layers {
            let is_finer = layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
            let parts = [
                ("attn_norm", vec![width], false),
                ("attn_q", vec![width, width], false),
                ("attn_k", vec![keys, width], false),
                ("attn_v", vec![keys, width], is_finer),
                ("attn_output", vec![width, width], false),
                ("ffn_norm", vec![width], false),
                ("ffn_gate", vec![feed_forward, width], false),
                ("ffn_up", vec![feed_forward, width], false),
                ("ffn_down", vec![width, feed_forward], is_finer),
            ];
            all.extend(
                parts.map(|(part, shape, bits)| (format!("blk.{layer}.{part}"), shape, bits)),
            );
        }
        all
    }

    /// Its tokenizer spells all text in bytes.
    fn metadata(self) -> serde_json::Value {
        let token = |id: usize| match id {
            ..3 => (["<unk>", "<s>", "</s>"][id].into(), 3),
            3..259 => (format!("<0x{:02X}>", id - 3), 6),
            _ => (format!("<unused {id}>"), 5),
        };
        let (tokens, kinds): (Vec<String>, Vec<u32>) = (0..self.vocabulary).map(token).unzip();
        json!({
            "general.architecture": "llama",
            "llama.block_count": self.layers,
            "llama.context_length": 8192,
            "llama.embedding_length": self.width,
            "llama.feed_forward_length": self.feed_forward,
            "llama.attention.head_count": self.heads,
            "llama.attention.head_count_kv": self.kv_heads,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.token_type": kinds,
        })
    }
}
