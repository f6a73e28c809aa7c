//! The flags of the commands that run a language model.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, ValueEnum};
use llm::GenerateOptions;

use super::conv::BackendChoice;
use super::numbers::{bytes, fraction, not_negative, positive, timeout, whole};

const MOST_SEQUENCES: u64 = 4096;

#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true).args(["prompt", "prompt_file", "prompts"])))]
pub struct GenerateArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The text to answer
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// The same, from a file; - is standard input
    #[arg(long, value_name = "FILE")]
    pub prompt_file: Option<PathBuf>,
    /// Answer many: JSON Lines with "prompt" or "messages", OpenAI's batch format, or a prompt on each line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub prompts: Option<PathBuf>,
    /// Write those answers to a file, which appears whole or not at all
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file"])]
    pub output: Option<PathBuf>,
    /// Go on from the answers that an interrupted job has left in its journal beside --output
    #[arg(long, requires = "output", conflicts_with_all = ["prompt", "prompt_file"])]
    pub resume: bool,
    /// How many of those run at once, if the memory allows [default: 16 for each rank, and at least 32]
    #[arg(long, value_name = "N", conflicts_with_all = ["prompt", "prompt_file"], value_parser = whole::<usize, MOST_SEQUENCES>)]
    pub sequences: Option<usize>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    pub raw: bool,
    /// Instructions that come before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    pub system: Option<String>,
    /// End an answer just before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub stop: Vec<String>,
    /// With --json, give each token's log-probability, and those of the N likeliest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=20))]
    pub logprobs: Option<u8>,
    /// Make each answer JSON that keeps to this schema
    #[arg(long, value_name = "FILE")]
    pub json_schema: Option<PathBuf>,
    #[command(flatten)]
    pub sampling: SamplingArgs,
}

#[derive(Args)]
#[command(mut_arg("max_tokens", |arg| arg.help("The most tokens in an answer, unless its request says [default: the rest of the context]")))]
pub struct ServeArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Where rank 0 listens; 0.0.0.0 is everywhere
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    pub host: String,
    /// With 0, the system picks one
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// What clients must send
    #[arg(long, value_name = "KEY", env = "CONVOY_API_KEY", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub api_key: Option<String>,
    /// Let the pages of this site call it, such as `https://example.org` or `*`; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    /// How many answers run at once, if the memory allows [default: 16 for each rank, and at least 32]
    #[arg(long, value_name = "N", value_parser = whole::<usize, MOST_SEQUENCES>)]
    pub sequences: Option<usize>,
    /// How many may be running or waiting; further requests get 429
    #[arg(long, value_name = "N", default_value_t = serve::Options::default().queue, value_parser = whole::<usize, 1_000_000>)]
    pub queue: usize,
    /// How many tokens of finished requests the KV cache keeps [default: four times --ctx]
    #[arg(long, value_name = "N")]
    pub cache_tokens: Option<usize>,
    /// How long a client may take over a request's head, its body, or a read [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = timeout)]
    pub client_timeout: Option<Duration>,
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
    /// Time the prompt after this many tokens of context
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub prompt_depth: u32,
    /// Tokens to generate; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 128)]
    pub new_tokens: u32,
    /// Generate after this many tokens of context
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub depth: u32,
    /// Generate this many sequences at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = whole::<usize, MOST_SEQUENCES>)]
    pub sequences: usize,
    /// Runs to take the median of
    #[arg(long, value_name = "N", default_value = "3")]
    pub repeats: NonZeroUsize,
}

#[derive(Args)]
#[command(mut_arg("ctx", |ctx| ctx.help("The tokens in a window [default: 512]")))]
pub struct PerplexityArgs {
    /// The text to score
    #[arg(value_name = "FILE")]
    pub file: PathBuf,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args, Clone)]
pub struct ModelSource {
    /// A GGUF file, a folder with a model, or on Hugging Face owner/name or owner/name/file.gguf
    #[arg(long, value_name = "M")]
    pub model: PathBuf,
}

#[derive(Args, Clone)]
pub struct ModelArgs {
    #[command(flatten)]
    pub source: ModelSource,
    /// The kind of device, which may differ between ranks [default: cpu]
    #[arg(long, value_enum)]
    pub backend: Option<BackendChoice>,
    /// How many of each rank's layers go on its GPUs [default: as many as fit]
    #[arg(long, value_name = "N", requires = "backend")]
    pub gpu_layers: Option<usize>,
    /// Convert the weights while loading
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub quantize: Option<Quantization>,
    /// How the CPU keeps the KV cache; q8_0 takes about half the memory
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true, default_value_t)]
    pub kv_cache: KvCache,
    /// The most tokens in a sequence [default: the model's limit, up to 8192]
    #[arg(long, value_name = "N")]
    pub ctx: Option<NonZeroUsize>,
    /// Each rank's share of the layers, such as 2,1,1 [default: by memory and speed]
    #[arg(long, value_name = "SHARES", value_delimiter = ',', value_parser = positive::<f64>)]
    pub split: Option<Vec<f64>>,
    /// How many ranks share each layer; such groups make the pipeline [default: auto, or 1 with --split]
    #[arg(long, value_name = "N|auto", value_parser = group_size)]
    pub tensor_parallel: Option<GroupSize>,
    /// What proposes tokens, for speed alone: a small model with the same vocabulary, or matches in the text
    #[arg(long, value_name = "MODEL|lookup")]
    pub draft: Option<PathBuf>,
    /// A prompt's tokens that pass through the ranks together [default: to suit the prompt]
    #[arg(long, value_name = "N")]
    pub micro_batch: Option<NonZeroUsize>,
    /// Each rank's room for weights and cache, such as 12G [default: 90% of its host's free memory]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub memory: Option<u64>,
    /// A Jinja template that lays conversations out, in the place of the model's own
    #[arg(long, value_name = "FILE")]
    pub chat_template: Option<PathBuf>,
    /// A setting of the chat template, such as enable_thinking=false; may be repeated
    #[arg(long, value_name = "NAME=JSON", value_parser = variable)]
    pub template_var: Vec<(String, String)>,
    /// Keep the name of a special token, such as <|im_end|>, as text where a prompt or a message has it
    #[arg(long)]
    pub literal_text: bool,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let both = text.split_once('=').filter(|(name, _)| !name.is_empty());
    both.map(|(name, json)| (name.into(), json.into()))
        .ok_or("it must be a name, =, and a value in JSON")
}

#[derive(Clone, Copy)]
pub enum GroupSize {
    Auto,
    Ranks(NonZeroUsize),
}

fn group_size(text: &str) -> Result<GroupSize, &'static str> {
    match text {
        "auto" => Ok(GroupSize::Auto),
        _ => text
            .parse()
            .map(GroupSize::Ranks)
            .map_err(|_| "it must be auto, or a whole number from 1 up"),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum KvCache {
    #[default]
    F16,
    #[value(name = "q8_0")]
    Q8_0,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Quantization {
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct SamplingArgs {
    /// The most tokens in an answer [default: 512]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// 0 is greedy; higher is more varied
    #[arg(long, value_name = "T", value_parser = not_negative::<f32>)]
    #[arg(default_value_t = GenerateOptions::default().temperature)]
    pub temperature: f32,
    /// Sample from this many of the likeliest tokens; 0 means all
    #[arg(long, value_name = "K", default_value_t = GenerateOptions::default().top_k)]
    pub top_k: usize,
    /// Sample from the fewest tokens that hold this share of the probability
    #[arg(long, value_name = "P", value_parser = fraction::<f32>)]
    #[arg(default_value_t = GenerateOptions::default().top_p)]
    pub top_p: f32,
    /// Sample from the tokens that have this share of the likeliest one's probability
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = fraction::<f32>)]
    pub min_p: f32,
    /// Above 1, make the last 64 tokens less likely to come again
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = positive::<f32>)]
    pub repeat_penalty: f32,
    /// Make sampling repeatable
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
}
