//! The flags of `conv`, `bench conv` and `devices`.

use std::path::PathBuf;

use backends::{Choice, Kind};
use clap::{Args, ValueEnum};
use conv::{Algorithm, Geometry};
use conv_cuda::Precision;
use conv_dist::Padding;

use super::numbers::{positive, whole};

const MOST: u64 = i32::MAX as u64;

#[derive(Args)]
pub struct ConvArgs {
    /// The images: N×C×H×W, or C×H×W for one
    #[arg(long, value_name = "X.npy")]
    pub input: PathBuf,
    /// The filters: K×C×R×S, with C divided by the groups
    #[arg(long, value_name = "W.npy")]
    pub filter: PathBuf,
    /// One number for each filter
    #[arg(long, value_name = "B.npy")]
    pub bias: Option<PathBuf>,
    /// Where the result goes, as float32
    #[arg(long, value_name = "Y.npy")]
    pub output: PathBuf,
    #[command(flatten)]
    pub flags: ConvFlags,
}

#[derive(Args)]
pub struct ConvFlags {
    /// The pixels from one window to the next
    #[arg(long, value_name = "H[,W]", default_value = "1", value_parser = pair::<1>)]
    #[arg(allow_hyphen_values = true)]
    stride: [usize; 2],
    /// The zeros on each side of an image; `same` keeps its size, divided by the stride, and `valid` is 0
    #[arg(long, value_name = "H[,W]|same|valid", default_value = "0", value_parser = padding)]
    #[arg(allow_hyphen_values = true, alias = "padding")]
    pub pad: Padding,
    /// The pixels from one tap of a filter to the next
    #[arg(long, value_name = "H[,W]", default_value = "1", value_parser = pair::<1>)]
    #[arg(allow_hyphen_values = true)]
    dilation: [usize; 2],
    /// Cut channels and filters into groups, so that a filter sees only its own group
    #[arg(long, value_name = "G", default_value = "1", value_parser = whole::<usize, MOST>)]
    groups: usize,
    #[command(flatten)]
    pub device: DeviceFlags,
}

#[derive(Args)]
pub struct DeviceFlags {
    /// The kind of device
    #[arg(long, value_enum, default_value_t)]
    pub backend: BackendChoice,
    /// The CPU's algorithm; Vulkan has direct and winograd [default: the fastest, by estimate]
    #[arg(long, value_enum)]
    algorithm: Option<AlgorithmChoice>,
    /// How CUDA multiplies
    #[arg(long, value_enum, default_value_t)]
    precision: PrecisionChoice,
}

#[derive(Args)]
pub struct BenchConvArgs {
    /// The images' N, C, H and W, and the filters' K, R and S
    #[arg(long, value_name = "N,C,H,W,K,R,S", value_parser = seven_sizes)]
    pub shape: [usize; 7],
    /// Repeat for this long, and at least five times
    #[arg(long, value_name = "X", default_value = "1", value_parser = positive::<f64>)]
    pub seconds: f64,
    /// Leave the tensors on one device, to time it without the transfers
    #[arg(long)]
    pub resident: bool,
    /// Time each of these tiles of a GPU's matrix product, or `all` that `devices` lists
    #[arg(long, value_name = "TILE,...", value_delimiter = ',', requires = "resident")]
    pub tile: Vec<String>,
    #[command(flatten)]
    pub flags: ConvFlags,
}

#[derive(Args)]
pub struct DevicesArgs {
    /// Run the conformance cases and a short timing on each device
    #[arg(long)]
    pub check: bool,
    /// Check each of these tiles of a GPU's matrix product, or `all`, with no timing
    #[arg(long, value_name = "TILE,...", value_delimiter = ',', requires_all = ["check", "backend"])]
    pub tile: Vec<String>,
    /// Check the kernels of language models and of ONNX's functions in place of convolution's, with no timing
    #[arg(long, requires = "check", conflicts_with_all = ["tile", "algorithm", "precision"])]
    pub transformers: bool,
    /// Check only every Nth shape, from the Ith on
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = part, requires = "check")]
    pub part: Part,
    #[command(flatten, next_help_heading = "Only the devices that a job would use with these")]
    pub device: Option<DeviceFlags>,
}

#[derive(Clone, Copy)]
pub struct Part {
    /// From 1.
    pub number: usize,
    pub of: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    /// Each rank's GPUs, or else its CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
    Vulkan,
}

impl From<BackendChoice> for Kind {
    fn from(choice: BackendChoice) -> Self {
        match choice {
            BackendChoice::Auto => Self::Auto,
            BackendChoice::Cpu => Self::Cpu,
            BackendChoice::Cuda => Self::Cuda,
            BackendChoice::Vulkan => Self::Vulkan,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum AlgorithmChoice {
    Direct,
    Pointwise,
    Depthwise,
    Winograd,
    Fft,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum PrecisionChoice {
    #[default]
    F32,
    /// On tensor cores, to about three digits
    Tf32,
}

impl ConvFlags {
    /// Without the padding.
    pub fn geometry(&self) -> Geometry {
        Geometry::default()
            .with_stride(self.stride)
            .with_dilation(self.dilation)
            .with_groups(self.groups)
    }
}

impl DeviceFlags {
    pub fn choice(&self) -> Choice {
        let mut choice = Choice::default();
        (choice.algorithm, choice.precision) = (self.algorithm(), self.precision());
        choice.kind = self.backend.into();
        choice
    }

    pub fn precision(&self) -> Precision {
        match self.precision {
            PrecisionChoice::F32 => Precision::F32,
            PrecisionChoice::Tf32 => Precision::Tf32,
        }
    }

    pub fn algorithm(&self) -> Option<Algorithm> {
        self.algorithm.map(|choice| match choice {
            AlgorithmChoice::Direct => Algorithm::Direct,
            AlgorithmChoice::Pointwise => Algorithm::Pointwise,
            AlgorithmChoice::Depthwise => Algorithm::Depthwise,
            AlgorithmChoice::Winograd => Algorithm::Winograd,
            AlgorithmChoice::Fft => Algorithm::Fourier,
        })
    }
}

fn sizes(text: &str, least: u64) -> Option<Vec<usize>> {
    let size = |text: &str| text.trim().parse().ok().filter(|size| (least..=MOST).contains(size));
    text.split(',').map(|text| size(text).map(|size| size as usize)).collect()
}

fn pair<const LEAST: u64>(text: &str) -> Result<[usize; 2], String> {
    match sizes(text, LEAST).as_deref() {
        Some(&[both]) => Ok([both; 2]),
        Some(&[down, across]) => Ok([down, across]),
        _ => Err(format!("expected a whole number from {LEAST} to {MOST}, or two with a comma")),
    }
}

fn padding(text: &str) -> Result<Padding, String> {
    match &*text.to_lowercase() {
        "same" => Ok(Padding::Same),
        "valid" => Ok(Padding::Each([0; 2])),
        _ => pair::<0>(text)
            .map(Padding::Each)
            .map_err(|expected| expected + ", or `same` or `valid`"),
    }
}

fn part(text: &str) -> Result<Part, &'static str> {
    match sizes(&text.replace('/', ","), 1).as_deref() {
        Some(&[number, of]) if number <= of && of <= 99 => Ok(Part { number, of }),
        _ => Err("expected I/N, such as 2/3, with I up to N and N up to 99"),
    }
}

fn seven_sizes(text: &str) -> Result<[usize; 7], String> {
    let seven = sizes(text, 1).and_then(|sizes| sizes.try_into().ok());
    seven.ok_or(format!("expected seven whole numbers from 1 to {MOST}, with commas"))
}
