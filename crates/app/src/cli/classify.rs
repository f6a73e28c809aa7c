//! The flags of `classify` and `bench classify`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;

use super::DeviceFlags;
use super::numbers::{positive, whole};

#[derive(Args)]
pub struct ClassifyArgs {
    /// Images, and folders to search for them
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub network: NetworkArgs,
    /// How many classes to print for each image
    #[arg(long, value_name = "K", default_value = "5")]
    #[arg(value_parser = whole::<NonZeroUsize, { u64::MAX }>)]
    pub top: NonZeroUsize,
    /// The names of the classes: one on each line, or JSON [default: the model's own]
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Write the results to a file, which appears whole or not at all
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Also write each image's pooled features, as a row of float32
    #[arg(long, value_name = "FILE.npy")]
    pub features: Option<PathBuf>,
}

#[derive(Args)]
pub struct NetworkArgs {
    /// A ResNet: a folder, a .safetensors file, or a Hugging Face name
    #[arg(long, value_name = "M")]
    pub model: PathBuf,
    /// How many images a device runs at once
    #[arg(long, value_name = "N", default_value = "8", value_parser = whole::<NonZeroUsize, 4096>)]
    pub batch: NonZeroUsize,
    #[command(flatten)]
    pub device: DeviceFlags,
}

#[derive(Args)]
pub struct BenchClassifyArgs {
    #[command(flatten)]
    pub network: NetworkArgs,
    /// Repeat for this long, and at least five times
    #[arg(long, value_name = "X", default_value = "3", value_parser = positive::<f64>)]
    pub seconds: f64,
    /// Leave the images on the device, to time it without their upload
    #[arg(long)]
    pub resident: bool,
}
