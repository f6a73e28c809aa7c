//! The command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde::Serialize;

/// Checks and times Convoy on this machine's GPUs. Send the folder OUT with a bug report.
#[derive(Parser)]
#[command(name = "run", version)]
pub struct Options {
    /// A new or empty folder for the results
    pub(crate) out: PathBuf,
    /// Only these backends
    #[arg(long, value_delimiter = ',', default_value = "cuda,vulkan", value_parser = ["cuda", "vulkan"])]
    pub(crate) backend: Vec<String>,
    /// Only these phases
    #[arg(long, value_delimiter = ',', value_name = "PHASE")]
    pub(crate) only: Vec<Phase>,
    /// No step runs past this time
    #[arg(long, default_value = "465", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) seconds: u32,
    /// Run every kind of step on next to nothing, to try the kit itself
    #[arg(long)]
    pub(crate) thin: bool,
    /// Sweep these tiles on Vulkan, such as 128x64-8x8-2
    #[arg(long, value_name = "TILE,...", default_value = "all")]
    pub(crate) vulkan_tiles: String,
    /// Also classify with this model, and compare with the CPU
    #[arg(long, value_name = "FOLDER", requires = "images")]
    pub(crate) model: Option<PathBuf>,
    /// The images for it
    #[arg(long, value_name = "PATH", requires = "model")]
    pub(crate) images: Option<PathBuf>,
    /// Also convolve these images, and compare with the CPU
    #[arg(long, value_name = "X.npy", requires = "filter")]
    pub(crate) input: Option<PathBuf>,
    /// The filters for them
    #[arg(long, value_name = "W.npy", requires = "input")]
    pub(crate) filter: Option<PathBuf>,
    /// Further flags for that convolution, such as "--pad 1"
    #[arg(long, value_name = "FLAGS", requires = "input", allow_hyphen_values = true)]
    pub(crate) conv_flags: Option<String>,
    /// Also run this language model, and compare with the CPU; may be repeated
    #[arg(long, value_name = "MODEL")]
    pub(crate) llm: Vec<PathBuf>,
    /// The Python that has PyTorch
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub(crate) python: PathBuf,
    /// NVIDIA's compute-sanitizer [default: from the PATH, or else /usr/local/cuda/bin]
    #[arg(long, value_name = "PROGRAM")]
    pub(crate) sanitizer: Option<PathBuf>,
}

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The conformance cases, as `convoy devices --check` runs them
    Devices,
    /// Language models: their conformance cases, and jobs against the CPU's results
    Llm,
    /// Whole jobs, against the CPU's results
    Jobs,
    /// The conformance cases on every tile
    Tiles,
    /// Every CUDA kernel under memcheck and racecheck
    Sanitizer,
    /// A model of Llama-3-8B's shape, beside PyTorch
    LlmTiming,
    /// Eleven layers and ResNet-50, beside cuDNN
    Timing,
    /// Every tile's time on every layer
    Sweep,
}

impl Phase {
    pub fn is_about_speed(self) -> bool {
        matches!(self, Self::LlmTiming | Self::Timing | Self::Sweep)
    }
}

impl Options {
    /// A slip should not come to light after minutes on a rented card.
    pub(crate) fn check_paths(&self) -> Result<()> {
        let given = [&self.model, &self.images, &self.input, &self.filter, &self.sanitizer];
        given.into_iter().flatten().chain(&self.llm).try_for_each(|path| {
            path.metadata().map(drop).with_context(|| format!("cannot read {}", path.display()))
        })
    }
}
