//! The architectures. Each has one file, with its configuration, its tensors' names and its forward
//! pass, and knows nothing of ranks, devices, weight formats or fusion.

mod llama;
mod qwen2;
mod qwen3;
mod shared;

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use gguf::Value;
use graph::Tensor;
use serde::Deserialize;

pub(crate) use self::shared::{Cost, Inputs, Net, Stage};
use crate::Error;
use crate::files::{Metadata, Settings};

const REGISTRY: &[Architecture] = &[llama::ARCHITECTURE, qwen2::ARCHITECTURE, qwen3::ARCHITECTURE];

struct Architecture {
    /// Its `general.architecture`.
    in_gguf: &'static str,
    /// Its classes, without `ForCausalLM`.
    in_transformers: &'static [&'static str],
    configure: fn(Settings) -> Result<Box<dyn Transformer>, Error>,
}

/// An architecture with its configuration. Two with the same `Debug` text compute alike.
pub(crate) trait Transformer: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The most tokens in a sequence.
    fn max_context(&self) -> usize;

    /// From the tokens to the logits. The tensors that this asks for are all that the files may hold.
    fn forward(&self, net: &mut Net) -> Result<Tensor<f32>, Error>;
}

pub(crate) fn of_folder(files: &hub::ModelFiles) -> Result<Box<dyn Transformer>, Error> {
    #[derive(Deserialize)]
    struct Kind {
        model_type: Option<String>,
        architectures: Option<Vec<String>>,
    }

    let (settings, kind) = (Settings::Json(files), files.require("config.json")?);
    let Kind { model_type, architectures } = pretrained::read_json(&kind)?;
    let name = architectures.into_iter().flatten().next().or(model_type);
    let name = name.unwrap_or_else(|| "(config.json names none)".into());
    // Old checkpoints spell it LLaMA.
    let class = name.to_lowercase();
    let is_meant = |known: &&str| known.eq_ignore_ascii_case(class.trim_end_matches("forcausallm"));
    match REGISTRY.iter().find(|known| known.in_transformers.iter().any(is_meant)) {
        Some(known) => (known.configure)(settings),
        None => {
            let known = REGISTRY.iter().flat_map(|known| known.in_transformers);
            Err(unknown(settings, &name, known.map(ToString::to_string)))
        }
    }
}

pub(crate) fn of_gguf(file: &gguf::Gguf) -> Result<Box<dyn Transformer>, Error> {
    let prefix = Metadata { file, prefix: "general" }.required("architecture", Value::as_str)?;
    let settings = Settings::Gguf(Metadata { file, prefix });
    match REGISTRY.iter().find(|known| known.in_gguf == prefix) {
        Some(known) => (known.configure)(settings),
        None => {
            let known = REGISTRY.iter().map(|known| match known.in_transformers {
                [_, others @ ..] if !others.is_empty() => {
                    format!("{} (which covers {})", known.in_gguf, others.join(", "))
                }
                _ => known.in_gguf.into(),
            });
            Err(unknown(settings, prefix, known))
        }
    }
}

fn unknown(settings: Settings, name: &str, known: impl Iterator<Item = String>) -> Error {
    let mut known = Vec::from_iter(known);
    let last = known.pop().unwrap_or_default();
    settings.unsupported(format!(
        "architecture {name:.64}: only {} and {last} can be run",
        known.join(", ")
    ))
}
