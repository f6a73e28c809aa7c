//! The flags of `infer` and `bench infer`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;

use super::DeviceFlags;
use super::numbers::{positive, whole};

#[derive(Args)]
pub struct InferArgs {
    #[command(flatten)]
    pub network: OnnxArgs,
    /// An array for each of the model's inputs: by its name, or in their order
    #[arg(long, value_name = "[NAME=]X.npy", required = true, num_args = 1.., value_parser = named_file)]
    pub input: Vec<NamedFile>,
    /// Where outputs go, likewise; each file appears whole or not at all
    #[arg(long, value_name = "[NAME=]Y.npy", required = true, num_args = 1.., value_parser = named_file)]
    pub output: Vec<NamedFile>,
}

#[derive(Args)]
pub struct OnnxArgs {
    /// An .onnx file, or a folder or a Hugging Face name that has one
    #[arg(long, value_name = "M")]
    pub model: PathBuf,
    /// How many entries of the first axis a device runs at once
    #[arg(long, value_name = "N", default_value = "8", value_parser = whole::<NonZeroUsize, 65_536>)]
    pub batch: NonZeroUsize,
    #[command(flatten)]
    pub device: DeviceFlags,
}

#[derive(Args)]
pub struct BenchInferArgs {
    #[command(flatten)]
    pub network: OnnxArgs,
    /// The length of any further axis that can vary [default: 224 for images, and else 128]
    #[arg(long, value_name = "N", value_parser = whole::<usize, 65_536>)]
    pub side: Option<usize>,
    /// Repeat for this long, and at least five times
    #[arg(long, value_name = "X", default_value = "3", value_parser = positive::<f64>)]
    pub seconds: f64,
    /// Print the graph that runs, in place of timing it
    #[arg(long)]
    pub listing: bool,
}

#[derive(Clone)]
pub struct NamedFile {
    pub name: Option<String>,
    pub path: PathBuf,
}

/// A path that has a `=` of its own needs another before it.
fn named_file(text: &str) -> Result<NamedFile, &'static str> {
    match text.split_once('=').unwrap_or(("", text)) {
        (_, "") => Err("it names no file"),
        (name, path) => {
            Ok(NamedFile { name: (!name.is_empty()).then(|| name.into()), path: path.into() })
        }
    }
}
