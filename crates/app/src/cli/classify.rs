//! The flags of `classify` and `bench classify`.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use vision::Preparation;

use super::DeviceFlags;
use super::numbers::{positive, whole};

#[derive(Args)]
pub struct ClassifyArgs {
    /// Images, and folders to search for them
    #[arg(value_name = "PATH", required_unless_present = "files_from")]
    pub paths: Vec<PathBuf>,
    /// Also the images whose paths this has, one on each line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub files_from: Option<PathBuf>,
    #[command(flatten)]
    pub network: NetworkArgs,
    /// How many classes to print for each image
    #[arg(long, value_name = "K", default_value = "5")]
    #[arg(value_parser = whole::<NonZeroUsize, { u64::MAX }>)]
    pub top: NonZeroUsize,
    /// The names of the classes: one on each line, or JSON [default: the model's own]
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Write the results to a file, which appears whole or not at all; as CSV if it is named .csv
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Go on from the journal that a killed job has left beside --output
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// Also write each image's pooled features, as a row of float32
    #[arg(long, value_name = "FILE.npy")]
    pub features: Option<PathBuf>,
}

#[derive(Args)]
pub struct NetworkArgs {
    /// A folder, a .safetensors or .onnx file, or a Hugging Face name
    #[arg(long, value_name = "M")]
    pub model: PathBuf,
    /// How many images a device runs at once
    #[arg(long, value_name = "N", default_value = "8", value_parser = whole::<NonZeroUsize, 4096>)]
    pub batch: NonZeroUsize,
    #[command(flatten)]
    pub device: DeviceFlags,
    /// The size of the model's input [default: the model's own]
    #[arg(long, value_name = "N|H,W", value_parser = numbers::<NonZeroU16, 2>, help_heading = PREPROCESSING)]
    size: Option<[NonZeroU16; 2]>,
    /// Resize an image's shorter side to this, and then crop its middle
    #[arg(long, value_name = "N", help_heading = PREPROCESSING)]
    resize: Option<u16>,
    /// How to resize
    #[arg(long, value_name = "NAME", help_heading = PREPROCESSING)]
    #[arg(value_parser = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"])]
    interpolation: Option<String>,
    /// What is subtracted from values between 0 and 1
    #[arg(long, value_name = "X|R,G,B", value_parser = numbers::<f32, 3>, help_heading = PREPROCESSING)]
    #[arg(allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// What they are then divided by
    #[arg(long, value_name = "X|R,G,B", value_parser = numbers::<f32, 3>, help_heading = PREPROCESSING)]
    std: Option<[f32; 3]>,
}

const PREPROCESSING: &str = "Preprocessing, in place of the model's own";

impl NetworkArgs {
    pub fn preparation(&self) -> Preparation {
        let mut own = Preparation::default();
        (own.size, own.resize) = (self.size.map(|size| size.map(NonZeroU16::get)), self.resize);
        (own.interpolation, own.mean, own.deviation) =
            (self.interpolation.clone(), self.mean, self.std);
        own
    }
}

/// With commas between them. One stands for all.
fn numbers<T: FromStr + Copy, const N: usize>(text: &str) -> Result<[T; N], String> {
    let all: Result<Vec<T>, _> = text.split(',').map(|number| number.trim().parse()).collect();
    match all.as_deref() {
        Ok(&[one]) => Some([one; N]),
        other => other.ok().and_then(|all| all.try_into().ok()),
    }
    .ok_or_else(|| format!("it must be one number in range, or {N} with commas between them"))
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
