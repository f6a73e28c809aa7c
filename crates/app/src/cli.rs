//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use llm::GenerateOptions;

/// Catches a slip of the finger before the system runs out of threads.
const MOST_THREADS: usize = 4096;

/// Machine-learning jobs across the machines you have. Run it alone, or under mpirun.
#[derive(Parser)]
#[command(name = "convoy", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Threads for each rank [default: the rank's share of its host]
    #[arg(long, global = true, value_name = "N", value_parser = thread_count)]
    pub threads: Option<NonZeroUsize>,
    /// Run this many ranks as threads, with no launcher
    #[arg(long, global = true, value_name = "N", value_parser = thread_count)]
    pub ranks: Option<NonZeroUsize>,
    /// Print results as JSON, one line each
    #[arg(long, global = true)]
    pub json: bool,
    /// Show no progress and no notes
    #[arg(long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer a prompt with a language model
    Generate(GenerateArgs),
    /// Talk with a language model: each line of standard input is a turn
    Chat(ChatArgs),
    /// Measure speed
    #[command(subcommand)]
    Bench(Bench),
}

impl Command {
    /// How many ranks a plain process runs, unless `--ranks` says otherwise.
    pub fn fewest_ranks(&self) -> NonZeroUsize {
        match self {
            Self::Bench(Bench::Comm) => const { NonZeroUsize::new(2).unwrap() },
            _ => NonZeroUsize::MIN,
        }
    }
}

#[derive(Subcommand)]
pub enum Bench {
    /// A language model's tokens a second, on a prompt and when generating
    Llm(BenchLlmArgs),
    /// The latency and the bandwidth between ranks 0 and 1
    Comm,
    /// The thread pool's cost for each job, and its balance with one slow worker
    Sched,
}

#[derive(Args)]
pub struct GenerateArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The text to answer
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: String,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    pub raw: bool,
    /// Instructions that come before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    pub system: Option<String>,
    #[command(flatten)]
    pub sampling: SamplingArgs,
}

#[derive(Args)]
pub struct ChatArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Instructions that come before the conversation
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    #[command(flatten)]
    pub sampling: SamplingArgs,
}

#[derive(Args)]
pub struct BenchLlmArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The length of the prompt; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 512)]
    pub prompt_tokens: u32,
    /// Tokens to generate from an empty context; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 128)]
    pub new_tokens: u32,
    /// Runs to take the median of
    #[arg(long, value_name = "N", default_value = "3")]
    pub repeats: NonZeroUsize,
}

#[derive(Args)]
pub struct ModelArgs {
    /// A folder with a safetensors model, or a Hugging Face name
    #[arg(long, value_name = "M")]
    pub model: PathBuf,
    /// Convert the weights while loading
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub quantize: Option<Quantization>,
    /// The most tokens in a sequence [default: the model's limit, up to 8192]
    #[arg(long, value_name = "N")]
    pub ctx: Option<NonZeroUsize>,
    /// Each rank's share of the layers, such as 2,1,1 [default: even costs]
    #[arg(long, value_name = "SHARES", value_delimiter = ',', value_parser = positive)]
    pub split: Option<Vec<f64>>,
    /// A prompt's tokens that pass through the ranks together [default: to suit the prompt]
    #[arg(long, value_name = "N")]
    pub micro_batch: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Quantization {
    #[value(name = "q8_0")]
    Q8_0,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct SamplingArgs {
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().max_tokens)]
    pub max_tokens: usize,
    /// 0 is greedy; higher is more varied
    #[arg(long, value_name = "T", value_parser = not_negative)]
    #[arg(default_value_t = GenerateOptions::default().temperature)]
    pub temperature: f32,
    /// Sample from this many of the likeliest tokens; 0 means all
    #[arg(long, value_name = "K", default_value_t = GenerateOptions::default().top_k)]
    pub top_k: usize,
    /// Sample from the fewest tokens that hold this share of the probability
    #[arg(long, value_name = "P", value_parser = fraction)]
    #[arg(default_value_t = GenerateOptions::default().top_p)]
    pub top_p: f32,
    /// Make sampling repeatable
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
}

fn thread_count(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= MOST_THREADS);
    count.ok_or(format!("expected a whole number from 1 to {MOST_THREADS}"))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim().parse().ok().filter(|number: &f64| number.is_normal() && *number > 0.0);
    number.ok_or("expected a positive number")
}

fn not_negative(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| (0.0..=f32::MAX).contains(number)).ok_or("expected 0 or more")
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1.0).contains(number)).ok_or("expected 0 to 1")
}
