//! The command line.

mod classify;
mod conv;
mod examples;
mod infer;
mod llm;
mod numbers;
mod w2v;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

pub use self::classify::{BenchClassifyArgs, ClassifyArgs, NetworkArgs};
pub use self::conv::{BenchConvArgs, ConvArgs, DeviceFlags, DevicesArgs, Part};
pub use self::infer::{BenchInferArgs, InferArgs, NamedFile, OnnxArgs};
pub use self::llm::{
    BenchLlmArgs, ChatArgs, GenerateArgs, GroupSize, KvCache, ModelArgs, ModelSource,
    PerplexityArgs, Quantization, SamplingArgs, ServeArgs,
};
use self::numbers::{timeout, whole};
pub use self::w2v::{
    AnalogyArgs, EvalArgs, Inherited, QueryArgs, SimilarArgs, TrainArgs, VectorFormat, W2v,
};

/// Catches a slip of the finger before the system runs out of threads.
const MOST_THREADS: u64 = 4096;

/// The flags that name a file to write.
const OUTPUTS: [&str; 6] = ["checkpoint", "features", "output", "report", "save_vocab", "trace"];

/// Machine-learning jobs across the machines you have. Run it alone, or under mpirun.
#[derive(Parser)]
#[command(name = "convoy", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
    /// The command's, such as `w2v train`.
    #[arg(skip)]
    pub name: String,
    /// The values of the arguments that name a file to write.
    #[arg(skip)]
    pub outputs: Vec<PathBuf>,
    /// Those of all other arguments that name a path.
    #[arg(skip)]
    pub inputs: Vec<PathBuf>,
}

impl Cli {
    pub fn from_arguments() -> Result<Self, clap::Error> {
        let matches = examples::add_to(Self::command(), "").try_get_matches()?;
        let mut cli = Self::from_arg_matches(&matches)?;
        let (mut names, mut level) = (Vec::new(), &matches);
        while let Some((name, inner)) = level.subcommand() {
            names.push(name);
            level = inner;
        }
        cli.name = names.join(" ");
        for id in level.ids().map(clap::Id::as_str) {
            let paths = level.try_get_many::<PathBuf>(id).ok().flatten().into_iter().flatten();
            if OUTPUTS.contains(&id) { &mut cli.outputs } else { &mut cli.inputs }
                .extend(paths.cloned());
        }
        if let Command::W2v(W2v::Train(args)) = &mut cli.command {
            args.files.append(&mut args.aliases.train);
            cli.outputs.extend(crate::w2v::words_path(args));
        }
        if let Command::Infer(args) = &cli.command {
            cli.inputs.extend(args.input.iter().map(|file| file.path.clone()));
            cli.outputs.extend(args.output.iter().map(|file| file.path.clone()));
        }
        Ok(cli)
    }

    pub fn completions(shell: Shell) -> String {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "convoy", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Threads for each rank [default: the rank's share of its host]
    #[arg(long, alias = "workers", global = true, value_name = "N")]
    #[arg(value_parser = whole::<NonZeroUsize, MOST_THREADS>)]
    pub threads: Option<NonZeroUsize>,
    /// Run this many ranks as threads, with no launcher
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = whole::<NonZeroUsize, MOST_THREADS>)]
    pub ranks: Option<NonZeroUsize>,
    /// Print results as JSON, one line each
    #[arg(long, global = true)]
    pub json: bool,
    /// Show no progress and no notes, but only warnings and errors
    #[arg(long, global = true)]
    pub quiet: bool,
    /// Write a timeline of all ranks, which ui.perfetto.dev opens
    #[arg(long, global = true, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Under a launcher, fail if a rank has not answered for this long [default: wait]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// Hold each message to this rank back, to try a job as on a slower network
    #[arg(long, global = true, value_name = "MICROSECONDS", value_parser = whole::<u64, 1_000_000>)]
    pub add_latency: Option<u64>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer one prompt or many with a language model
    Generate(GenerateArgs),
    /// Talk with a language model
    Chat(ChatArgs),
    /// Serve a language model to OpenAI's and Anthropic's clients, and to a browser
    Serve(ServeArgs),
    /// Print the token ids of standard input, with no special token added or recognised
    Tokenize(ModelSource),
    /// Measure how well a language model predicts a text
    Perplexity(PerplexityArgs),
    /// Train, query and score word vectors
    #[command(subcommand)]
    W2v(W2v),
    /// Convolve a batch of images, from and to .npy files
    Conv(ConvArgs),
    /// Name what images show
    Classify(ClassifyArgs),
    /// Run an ONNX model, from and to .npy files
    Infer(InferArgs),
    /// List each rank's host, cores, instruction set and devices
    Devices(DevicesArgs),
    /// Measure speed
    #[command(subcommand)]
    Bench(Bench),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}

impl Command {
    pub fn saves_on_sigusr1(&self) -> bool {
        matches!(self, Self::W2v(W2v::Train(args)) if args.checkpoint.is_some())
    }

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
    /// A convolution's time, from host memory to host memory
    Conv(BenchConvArgs),
    /// A ResNet's images a second, without decoding
    Classify(BenchClassifyArgs),
    /// An ONNX model's items a second, on made-up inputs
    Infer(BenchInferArgs),
    /// The latency and the bandwidth between ranks 0 and 1
    Comm,
    /// The thread pool's cost for each job, and its balance with one slow worker
    Sched,
}
