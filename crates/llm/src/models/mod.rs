//! The architectures. Each has one file, with its configuration, its tensors' names and its forward
//! pass, and knows nothing of ranks, devices, weight formats or fusion.

mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod llama;
mod mistral3;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod shared;
mod smollm3;

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use gguf::Value;
use graph::Tensor;

use self::shared::Config;
pub(crate) use self::shared::{Cost, Find, Inputs, Kept, Net, Recent, Sizes, Stage};
use crate::Error;
use crate::files::{Metadata, Settings};

const REGISTRY: &[Architecture] = &[
    llama::ARCHITECTURE,
    qwen2::ARCHITECTURE,
    qwen3::DENSE,
    qwen3::MIXTURE,
    qwen35::DENSE,
    qwen35::MIXTURE,
    gemma3::ARCHITECTURE,
    gemma4::ARCHITECTURE,
    gpt_oss::ARCHITECTURE,
    granite::DENSE,
    granite::MIXTURE,
    mistral3::ARCHITECTURE,
    phi3::ARCHITECTURE,
    smollm3::ARCHITECTURE,
];

/// For every architecture that has no others.
const USUAL_DEFAULTS: &str = r#"{ "max_position_embeddings": 2048, "rms_norm_eps": 1e-6 }"#;

type Output = Result<Tensor<f32>, Error>;

struct Architecture {
    /// Its `general.architecture`.
    in_gguf: &'static str,
    /// Its classes, without `ForCausalLM`.
    in_transformers: &'static [&'static str],
    /// What those take for granted where `config.json` is silent, in JSON.
    defaults: &'static str,
    configure: fn(&Settings) -> Result<Box<dyn Transformer>, Error>,
}

/// An architecture with its configuration. Two with the same `Debug` text compute alike.
pub(crate) trait Transformer: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    fn config(&self) -> &Config;

    /// From the tokens to the logits. The tensors that this asks for are all that the files may hold.
    fn forward(&self, net: &mut Net) -> Output;
}

pub(crate) fn of_folder(files: &hub::ModelFiles) -> Result<Box<dyn Transformer>, Error> {
    let mut settings = Settings::of_folder(files)?;
    let class =
        settings.optional::<Vec<String>>(["", "architectures"])?.into_iter().flatten().next();
    let name = class.or(settings.optional(["", "model_type"])?);
    let name = name.unwrap_or_else(|| "(config.json names none)".into());
    // So a class and a model type read alike, and old checkpoints' LLaMA too.
    let plain = |name: &str| {
        name.to_lowercase()
            .trim_end_matches("forcausallm")
            .trim_end_matches("_text")
            .replace('_', "")
    };
    let is_meant =
        |known: &&Architecture| known.in_transformers.iter().any(|it| plain(it) == plain(&name));
    let Some(known) = REGISTRY.iter().find(is_meant) else {
        let known = REGISTRY.iter().flat_map(|known| known.in_transformers);
        return Err(settings.unsupported(unknown(&name, known.map(ToString::to_string))));
    };
    [known.defaults, USUAL_DEFAULTS].into_iter().for_each(|defaults| settings.assume(defaults));
    (known.configure)(&settings)
}

pub(crate) fn of_gguf(file: &gguf::Gguf) -> Result<Box<dyn Transformer>, Error> {
    let architecture =
        Metadata { file, prefix: "general" }.required("architecture", Value::as_str)?;
    let settings = Settings::Gguf { file, architecture };
    (named_in_gguf(architecture).map_err(|what| settings.unsupported(what))?.configure)(&settings)
}

/// Says what is unsupported, if this `general.architecture` is.
pub(crate) fn vet(architecture: &str) -> Result<(), String> {
    named_in_gguf(architecture).map(drop)
}

fn named_in_gguf(name: &str) -> Result<&'static Architecture, String> {
    let listed = REGISTRY.iter().map(|known| match known.in_transformers {
        [_, others @ ..] if !others.is_empty() => {
            format!("{} (which covers {})", known.in_gguf, others.join(" and "))
        }
        _ => known.in_gguf.into(),
    });
    REGISTRY.iter().find(|known| known.in_gguf == name).ok_or_else(|| unknown(name, listed))
}

fn unknown(name: &str, known: impl Iterator<Item = String>) -> String {
    let mut known = Vec::from_iter(known);
    let last = known.pop().unwrap_or_default();
    format!("architecture {name:.64}: only {} and {last} can be run", known.join(", "))
}
