//! A small Llama with random weights, in Hugging Face's layout. No size in it is a round number.

mod as_gguf;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
pub use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The number of layers.
pub const LAYERS: usize = 5;
/// The number of query heads.
pub const HEADS: usize = 6;
/// The number of key and value heads.
pub const KV_HEADS: usize = 2;
/// The length of a head.
pub const HEAD_DIM: usize = 10;
/// The number of tokens.
pub const VOCABULARY: usize = 286;
const FEED_FORWARD: usize = 70;
const CHAT_TEMPLATE: &str = "{{ bos_token }}{% for m in messages %}\n\
    {{ m.role.upper() }}: {{ m.content }}{{ eos_token }}{% endfor %}ASSISTANT:";
const SPECIALS: [&str; 3] = ["<unk>", "<s>", "</s>"];

/// How to make a model.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// Chooses the weights.
    pub seed: u64,
    /// F32, F16 or BF16.
    pub dtype: Dtype,
    /// Whether the output layer is the embedding.
    pub tied: bool,
    /// The number of weight files.
    pub shards: usize,
    /// Llama, Mistral, Qwen2 or Qwen3.
    pub family: &'static str,
    /// The length of a token's vector.
    pub width: usize,
}

impl Default for Recipe {
    fn default() -> Self {
        Self { seed: 1, dtype: Dtype::BF16, tied: false, shards: 1, family: "Llama", width: 44 }
    }
}

/// As a safetensors file has it.
pub struct RawTensor {
    /// Its whole name.
    pub name: String,
    /// Of its numbers.
    pub dtype: Dtype,
    /// From the outermost axis in.
    pub shape: Vec<usize>,
    /// Its numbers.
    pub bytes: Vec<u8>,
}

/// A model in a folder that is deleted with it.
pub struct MadeUpModel {
    folder: TempDir,
    recipe: Recipe,
    /// Each tensor's rows, as they were stored.
    pub tensors: BTreeMap<String, Vec<Vec<f32>>>,
}

impl MadeUpModel {
    /// Writes the model's files.
    pub fn new(recipe: Recipe) -> Self {
        let model =
            Self { folder: TempDir::new().unwrap(), recipe, tensors: random_tensors(recipe) };
        model.write_weights(recipe);
        model.write_json("tokenizer.json", &tokenizer());
        let settings = json!({
            "bos_token": "<s>",
            "eos_token": { "content": "</s>" },
            "chat_template": CHAT_TEMPLATE,
        });
        model.write_json("tokenizer_config.json", &settings);
        let config = json!({
            "architectures": [format!("{}ForCausalLM", recipe.family)],
            "num_hidden_layers": LAYERS, "hidden_size": recipe.width,
            "intermediate_size": FEED_FORWARD,
            "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM,
            "vocab_size": VOCABULARY, "max_position_embeddings": 300, "rms_norm_eps": 1e-3,
            "rope_theta": 500.0, "tie_word_embeddings": recipe.tied,
        });
        model.write_json("config.json", &config);
        model
    }

    /// The model's folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The path of one of its files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Sets one entry of one of its JSON files.
    pub fn set(&self, file: &str, key: &str, value: Value) {
        let mut contents: Value =
            serde_json::from_slice(&fs::read(self.file(file)).unwrap()).unwrap();
        contents[key] = value;
        self.write_json(file, &contents);
    }

    /// Keeps only the tokenizer, and [`MadeUpModel::tensors`] then no longer says what the files hold.
    pub fn replace_network(&self, config: &Value, tensors: impl IntoIterator<Item = RawTensor>) {
        self.write_json("config.json", config);
        let tensors = Vec::from_iter(tensors);
        let views = tensors
            .iter()
            .map(|it| (&it.name, TensorView::new(it.dtype, it.shape.clone(), &it.bytes).unwrap()));
        fs::write(self.file("model.safetensors"), safetensors::serialize(views, None).unwrap())
            .unwrap();
    }

    fn write_json(&self, name: &str, value: &Value) {
        fs::write(self.file(name), format!("{value:#}")).unwrap();
    }

    /// Writes its tensors again, as they are now.
    pub fn write_weights(&self, Recipe { dtype, shards, .. }: Recipe) {
        let mut weight_map = BTreeMap::new();
        for shard in 0..shards {
            let file = if shards == 1 {
                "model.safetensors".into()
            } else {
                format!("part-{shard}.safetensors")
            };
            let encoded = self.tensors.iter().skip(shard).step_by(shards).map(|(name, rows)| {
                let shape = [rows.len(), rows[0].len()][usize::from(rows.len() == 1)..].to_vec();
                (
                    name,
                    shape,
                    Vec::from_iter(rows.iter().flatten().flat_map(|&x| store(dtype, x).1)),
                )
            });
            let encoded: Vec<_> = encoded.collect();
            let views = encoded.iter().map(|(name, shape, bytes)| {
                weight_map.insert(*name, file.clone());
                (name, TensorView::new(dtype, shape.clone(), bytes).unwrap())
            });
            fs::write(self.file(&file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if shards > 1 {
            self.write_json("model.safetensors.index.json", &json!({ "weight_map": weight_map }));
        }
    }
}

/// The value as `dtype` holds it, and its bytes.
fn store(dtype: Dtype, x: f32) -> (f32, Vec<u8>) {
    match dtype {
        Dtype::F16 => (f16::from_f32(x).to_f32(), f16::from_f32(x).to_le_bytes().into()),
        Dtype::BF16 => (bf16::from_f32(x).to_f32(), bf16::from_f32(x).to_le_bytes().into()),
        _ => (x, x.to_le_bytes().into()),
    }
}

fn random_tensors(recipe: Recipe) -> BTreeMap<String, Vec<Vec<f32>>> {
    let width = recipe.width;
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), VOCABULARY, width),
        ("model.norm".to_owned(), 1, width),
    ];
    shapes.extend((!recipe.tied).then(|| ("lm_head".to_owned(), VOCABULARY, width)));
    for layer in 0..LAYERS {
        let parts = [
            ("input_layernorm", 1, width),
            ("self_attn.q_proj", HEADS * HEAD_DIM, width),
            ("self_attn.k_proj", KV_HEADS * HEAD_DIM, width),
            ("self_attn.v_proj", KV_HEADS * HEAD_DIM, width),
            ("self_attn.o_proj", width, HEADS * HEAD_DIM),
            ("post_attention_layernorm", 1, width),
            ("mlp.gate_proj", FEED_FORWARD, width),
            ("mlp.up_proj", FEED_FORWARD, width),
            ("mlp.down_proj", width, FEED_FORWARD),
        ];
        shapes.extend(
            parts.map(|(part, rows, columns)| {
                (format!("model.layers.{layer}.{part}"), rows, columns)
            }),
        );
        let own = match recipe.family {
            "Qwen2" => {
                &[("q_proj.bias", HEADS), ("k_proj.bias", KV_HEADS), ("v_proj.bias", KV_HEADS)][..]
            }
            "Qwen3" => &[("q_norm", 1), ("k_norm", 1)],
            _ => &[],
        };
        let name = |part| format!("model.layers.{layer}.self_attn.{part}");
        shapes.extend(own.iter().map(|(part, heads)| (name(part), 1, heads * HEAD_DIM)));
    }
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(recipe.seed);
    let tensors = shapes.into_iter().map(|(name, rows, columns)| {
        let range = if rows == 1 { 0.5..1.5 } else { -0.25..0.25 };
        let mut value = || store(recipe.dtype, rng.random_range(range.clone())).0;
        let name = if name.ends_with(".bias") { name } else { name + ".weight" };
        (name, (0..rows).map(|_| (0..columns).map(|_| value()).collect()).collect())
    });
    tensors.collect()
}

/// In the manner of Llama 2: single letters, a sign for the space, and bytes for all else.
fn token_texts() -> impl Iterator<Item = String> {
    (SPECIALS.map(String::from).into_iter())
        .chain((0..=255).map(|byte| format!("<0x{byte:02X}>")))
        .chain(('a'..='z').chain(['▁']).map(String::from))
}

fn tokenizer() -> Value {
    let added = SPECIALS.iter().zip(0..).map(|(content, id)| {
        json!({ "id": id, "content": content, "special": true, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false })
    });
    let start = json!({ "SpecialToken": { "id": "<s>", "type_id": 0 } });
    let text = json!({ "Sequence": { "id": "A", "type_id": 0 } });
    json!({
        "model": {
            "type": "BPE", "vocab": BTreeMap::from_iter(token_texts().zip(0..)), "merges": [],
            "byte_fallback": true,
        },
        "added_tokens": Vec::from_iter(added),
        "normalizer": { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        "post_processor": {
            "type": "TemplateProcessing", "single": [start, text], "pair": [start, text],
            "special_tokens": { "<s>": { "id": "<s>", "ids": [1], "tokens": ["<s>"] } },
        },
        "decoder": { "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ] },
    })
}
