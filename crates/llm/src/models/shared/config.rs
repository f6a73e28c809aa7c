//! The settings that most decoders have, whichever file they come from.

use super::rope::Rope;
use crate::Error;
use crate::files::{Name, Settings};

const HEADS: Name = ["attention.head_count", "num_attention_heads"];
const NORM_EPSILON: Name = ["attention.layer_norm_rms_epsilon", "rms_norm_eps"];

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub layers: usize,
    /// Those that follow in a GGUF file, and predict further tokens.
    pub spare_layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocabulary: usize,
    pub max_context: usize,
    pub norm_epsilon: f32,
    pub rope: Rope,
    /// Of the product of a query and a key.
    pub attention_scale: f32,
    /// The length of the sliding window, and the layers that have it.
    pub window: Option<(usize, Layers)>,
    /// Which products have biases: the queries', keys' and values', attention's last, and the feed-forward ones.
    pub biases: [bool; 3],
    /// If this is not known, they are tied unless there is an output layer.
    pub tied_embeddings: Option<bool>,
    pub embedding_scale: f32,
    pub logit_scale: f32,
}

/// Some of a model's layers.
#[derive(Clone, Debug)]
pub(crate) enum Layers {
    From(usize),
    /// All but the last of each so many.
    AllButEvery(usize),
    Listed(Vec<bool>),
}

impl Layers {
    /// From a list of truths in GGUF, and of kinds in `config.json`, if there is one.
    pub fn of_kind(
        settings: &Settings,
        in_gguf: &str,
        kind: &str,
        count: usize,
    ) -> Result<Option<Self>, Error> {
        let name = [in_gguf, "layer_types"];
        let kinds = settings.optional::<Vec<String>>(["", name[1]])?;
        if let Some(other) =
            kinds.iter().flatten().find(|it| *it != kind && *it != "full_attention")
        {
            return Err(settings.unsupported(format!("kind of layer {other:.64}")));
        }
        let listed = match kinds {
            Some(kinds) => Some(kinds.iter().map(|it| it == kind).collect()),
            None => match settings.optional_count([in_gguf, ""]) {
                Ok(period) => return Ok(period.map(Self::AllButEvery)),
                Err(_) => settings.optional([in_gguf, ""])?,
            },
        };
        listed.map(|listed| Self::listed(settings, name, listed, count)).transpose()
    }

    pub fn listed(
        settings: &Settings,
        name: [&str; 2],
        listed: Vec<bool>,
        count: usize,
    ) -> Result<Self, Error> {
        if listed.len() < count {
            Err(settings.error(name, "has too few layers"))
        } else {
            Ok(Self::Listed(listed))
        }
    }

    pub fn has(&self, layer: usize) -> bool {
        match self {
            Self::From(first) => layer >= *first,
            Self::AllButEvery(period) => !(layer + 1).is_multiple_of(*period),
            Self::Listed(listed) => listed[layer],
        }
    }
}

impl Config {
    pub const FEED_FORWARD_WIDTH: Name = ["feed_forward_length", "intermediate_size"];
    pub const KV_HEADS: Name = ["attention.head_count_kv", "num_key_value_heads"];

    /// With no sliding window. Fails on a setting that would change the result, but that none of these
    /// fields can hold.
    pub fn read(settings: &Settings) -> Result<Self, Error> {
        check_variants(settings)?;
        let (width, heads) =
            (settings.count(["embedding_length", "hidden_size"])?, settings.count(HEADS)?);
        let kv_heads = settings.count_of_layer(Self::KV_HEADS, 0)?.unwrap_or(heads);
        let head_dim =
            settings.optional_count(["attention.key_length", "head_dim"])?.unwrap_or(width / heads);
        check_heads(settings, [heads, kv_heads, head_dim])?;
        if let Some(other) =
            settings.optional_count(["attention.value_length", ""])?.filter(|&it| it != head_dim)
        {
            let name = settings.spell(["attention.value_length", ""]);
            return Err(settings.unsupported(format!("{name} of {other}, for heads of {head_dim}")));
        }
        let norm_epsilon = settings.required(NORM_EPSILON)?;
        if !(0.0..f32::INFINITY).contains(&norm_epsilon) {
            return Err(settings.error(NORM_EPSILON, format!("({norm_epsilon}) must be 0 or more")));
        }
        let vocabulary = match settings
            .tensor("token_embd.weight")
            .as_ref()
            .map(gguf::Tensor::shape)
        {
            Some(&[rows, _]) if rows > 0 => rows,
            _ if settings.is_gguf() => {
                return Err(Error::file(settings.path(), "there is no matrix token_embd.weight"));
            }
            _ => settings.count(["", "vocab_size"])?,
        };
        let has_bias = |(tensor, key)| -> Result<_, Error> {
            Ok(settings.tensor(tensor).is_some() || settings.optional(["", key])? == Some(true))
        };
        let [qkv, output, feed_forward] = [
            ("blk.0.attn_q.bias", "attention_bias"),
            ("blk.0.attn_output.bias", "attention_bias"),
            ("blk.0.ffn_up.bias", "mlp_bias"),
        ]
        .map(has_bias);
        let tied_embeddings = match settings {
            Settings::Json { is_multimodal: false, .. } => {
                Some(settings.optional(["", "tie_word_embeddings"])? == Some(true))
            }
            _ => None,
        };
        let all_layers = settings.count(["block_count", "num_hidden_layers"])?;
        let spare_layers =
            settings.count_or_zero(["nextn_predict_layers", ""])?.min(all_layers - 1);
        let max_context = settings.count(["context_length", "max_position_embeddings"])?;
        Ok(Self {
            layers: all_layers - spare_layers,
            spare_layers,
            width,
            heads,
            kv_heads,
            head_dim,
            vocabulary,
            max_context,
            norm_epsilon,
            rope: Rope::read(settings, head_dim, max_context)?,
            attention_scale: 1.0 / (head_dim as f32).sqrt(),
            window: None,
            biases: [qkv?, output?, feed_forward?],
            tied_embeddings,
            embedding_scale: 1.0,
            logit_scale: 1.0,
        })
    }

    /// Adds any sliding window. Unless the settings list its layers, they are the `usual` ones.
    pub fn with_window(self, settings: &Settings, usual: Layers) -> Result<Self, Error> {
        let len = settings.count_or_zero(["attention.sliding_window", "sliding_window"])?;
        if len == 0 || settings.optional(["", "use_sliding_window"])? == Some(false) {
            return Ok(self);
        }
        let listed = Layers::of_kind(
            settings,
            "attention.sliding_window_pattern",
            "sliding_attention",
            self.layers,
        )?;
        Ok(Self { window: Some((len, listed.unwrap_or(usual))), ..self })
    }

    pub fn window_of(&self, layer: usize) -> Option<usize> {
        self.window.as_ref().filter(|(_, layers)| layers.has(layer)).map(|&(len, _)| len)
    }

    /// For layers whose heads differ from the first layer's.
    pub fn with_heads(
        self,
        settings: &Settings,
        kv_heads: usize,
        head_dim: usize,
    ) -> Result<Self, Error> {
        check_heads(settings, [self.heads, kv_heads, head_dim]).map(|()| Self {
            kv_heads,
            head_dim,
            ..self
        })
    }
}

fn check_heads(settings: &Settings, [heads, kv_heads, head_dim]: [usize; 3]) -> Result<(), Error> {
    if !heads.is_multiple_of(kv_heads) {
        Err(settings.error(
            Config::KV_HEADS,
            format!("({kv_heads}) must divide {} ({heads})", settings.spell(HEADS)),
        ))
    } else if head_dim == 0 || !head_dim.is_multiple_of(2) {
        Err(Error::file(
            settings.path(),
            format!("the heads' dimension ({head_dim}) must be even and positive"),
        ))
    } else {
        Ok(())
    }
}

/// These come first, as they are the better reason to refuse a model.
fn check_variants(settings: &Settings) -> Result<(), Error> {
    let text = |key| settings.optional::<String>(["", key]);
    // Gemma has the second key in the place of the first.
    let (activation, usual) = match text("hidden_activation")? {
        Some(activation) => (Some(activation), "gelu_pytorch_tanh"),
        None => (text("hidden_act")?, "silu"),
    };
    let is_quantized =
        settings.optional::<serde_json::Value>(["", "quantization_config"])?.is_some();
    let method = text("quantization_config/format")?
        .or(text("quantization_config/quant_method")?)
        .unwrap_or_default();
    let is_bidirectional =
        settings.optional::<serde_json::Value>(["", "use_bidirectional_attention"])?;
    let refusal = if let Some(activation) = activation.filter(|name| name != usual) {
        format!("activation {activation:.64}: only {usual} can be run")
    } else if is_quantized && !["fp8", "float-quantized", "mxfp4"].contains(&&*method) {
        format!(
            "quantization_config ({method:.64}): the weights must be F32, F16, BF16, FP8 or MXFP4"
        )
    } else if settings.optional(["attention.causal", "is_causal"])? == Some(false)
        || is_bidirectional.is_some_and(|it| it == true || it == "all")
    {
        "attention that looks ahead, as models for embeddings have it".into()
    } else if settings.optional::<f64>(["attn_logit_softcapping"; 2])?.is_some_and(|cap| cap != 0.0)
    {
        "attn_logit_softcapping".into()
    } else {
        return Ok(());
    };
    Err(settings.unsupported(refusal))
}
