//! The flags of `convoy w2v`.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand, ValueEnum};
use w2v_pipeline::{self as w2v, Options};

use super::numbers::{fraction, not_negative, positive, whole};

#[derive(Subcommand)]
pub enum W2v {
    /// Train word vectors on text files
    Train(Box<TrainArgs>),
    /// List the words nearest to one
    Similar(SimilarArgs),
    /// Answer "A is to B as C is to what?"
    Analogy(AnalogyArgs),
    /// Score word vectors on files of analogies or of word pairs
    Eval(EvalArgs),
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct TrainArgs {
    /// Text with a sentence or a paragraph on each line: files (also gzip, zstd or bzip2), folders, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "train")]
    pub files: Vec<PathBuf>,
    /// Where the vectors go
    #[arg(long, value_name = "VECTORS")]
    pub output: PathBuf,
    /// Their format; with it, a name that ends in .gz is packed [default: binary for .bin, and else text]
    #[arg(long, ignore_case = true)]
    format: Option<VectorFormat>,
    /// What predicts a word
    #[arg(long, ignore_case = true, default_value = "skipgram")]
    mode: Mode,
    /// The length of a vector
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU16, 65535>)]
    #[arg(default_value_t = Options::default().dim)]
    #[arg(aliases = ["size", "vector-size", "vector_size"])]
    dim: NonZeroU16,
    /// The most words on each side of the predicted one
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU16, 65535>)]
    #[arg(default_value_t = Options::default().window)]
    #[arg(aliases = ["ws"])]
    window: NonZeroU16,
    /// Negative samples for each window
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU16, 65535>)]
    #[arg(default_value_t = Options::default().negative)]
    #[arg(aliases = ["neg"])]
    negative: NonZeroU16,
    /// Drop words that occur less often
    #[arg(long, value_name = "N", default_value_t = Options::default().min_count)]
    #[arg(aliases = ["min_count", "minCount"])]
    min_count: u64,
    /// Thin out words that make up more than this share of the text; 0 keeps all
    #[arg(long, value_name = "X", value_parser = fraction::<f64>)]
    #[arg(default_value_t = Options::default().sample)]
    sample: f64,
    /// Passes over the text
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU32, 1_000_000_000>)]
    #[arg(default_value_t = Options::default().epochs)]
    #[arg(aliases = ["iter", "epoch"])]
    epochs: NonZeroU32,
    /// The first learning rate [default: 0.025 for skipgram, 0.05 for cbow]
    #[arg(long, value_name = "X", value_parser = positive::<f32>)]
    #[arg(aliases = ["alpha"])]
    lr: Option<f32>,
    /// Fixes every random choice
    #[arg(long, value_name = "S", default_value_t = Options::default().seed)]
    seed: u64,
    /// How text is cut into words
    #[arg(long, ignore_case = true, default_value = "words")]
    tokenizer: Tokenizer,
    /// Read JSON Lines, CSV or TSV, with the text in this field or column
    #[arg(long, value_name = "NAME")]
    text_field: Option<String>,
    /// Stop once the loss on held-out windows is this low
    #[arg(long, value_name = "X", value_parser = not_negative::<f64>)]
    target_loss: Option<f64>,

    /// Save the run here: now and then, on SIGUSR1, and at its end
    #[arg(long, value_name = "PATH", help_heading = LONG_RUNS)]
    pub checkpoint: Option<PathBuf>,
    /// The time from one checkpoint to the next
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = not_negative::<f64>)]
    #[arg(requires = "checkpoint", help_heading = LONG_RUNS)]
    pub checkpoint_every: f64,
    /// Go on from the checkpoint, on any number of ranks
    #[arg(long, requires = "checkpoint", help_heading = LONG_RUNS)]
    pub resume: bool,
    /// Write a page with the loss, the ranks' work and a map of the words
    #[arg(long, value_name = "FILE.html", help_heading = LONG_RUNS)]
    pub report: Option<PathBuf>,
    /// Serve that page live on 127.0.0.1; 0 picks a free port
    #[arg(long, value_name = "PORT", help_heading = LONG_RUNS)]
    dashboard: Option<u16>,

    /// Which ranks play which roles
    #[arg(long, ignore_case = true, default_value = "fused", help_heading = ACROSS_RANKS)]
    layout: Layout,
    /// How the learners' changes are combined
    #[arg(long, ignore_case = true, default_value = "adasum", help_heading = ACROSS_RANKS)]
    merge: Merge,
    /// The share of the learners that train in a round; at least one does
    #[arg(long, value_name = "X", value_parser = fraction::<f64>, help_heading = ACROSS_RANKS)]
    #[arg(default_value_t = Options::default().learner_fraction)]
    learner_fraction: f64,
    /// Batches that each trains in a round [default: to suit the text and the learners]
    #[arg(long, value_name = "N", help_heading = ACROSS_RANKS)]
    #[arg(value_parser = whole::<NonZeroU64, { u64::MAX }>)]
    round_batches: Option<NonZeroU64>,
    /// Words in a batch, after subsampling
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU32, 1_000_000_000>)]
    #[arg(default_value_t = Options::default().batch_size, help_heading = ACROSS_RANKS)]
    #[arg(aliases = ["batch-words", "batch_words"])]
    batch_size: NonZeroU32,

    #[command(flatten)]
    pub aliases: Aliases,
}

/// The flags of gensim and of word2vec whose values differ from ours.
#[derive(Args)]
pub struct Aliases {
    #[arg(long, hide = true, aliases = ["corpus-file", "corpus_file"])]
    pub train: Vec<PathBuf>,
    #[arg(long, hide = true, value_parser = BoolishValueParser::new(), conflicts_with_all = ["mode", "cbow"])]
    sg: Option<bool>,
    #[arg(long, hide = true, value_parser = BoolishValueParser::new(), conflicts_with = "mode")]
    cbow: Option<bool>,
    #[arg(long, hide = true, value_parser = BoolishValueParser::new(), conflicts_with = "format")]
    binary: Option<bool>,
    #[arg(long, hide = true, value_parser = no_hierarchical_softmax)]
    hs: Option<bool>,
}

fn no_hierarchical_softmax(text: &str) -> Result<bool, &'static str> {
    if text == "0" { Ok(false) } else { Err("Convoy has only negative sampling, which is --hs 0") }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum VectorFormat {
    /// word2vec's text
    #[value(alias = "txt")]
    Text,
    /// word2vec's binary
    #[value(alias = "bin")]
    Binary,
    /// A NumPy array, with the words in NAME.words.txt
    Npy,
    /// A table, with the word first
    Csv,
}

const ACROSS_RANKS: &str = "Training across ranks";
const LONG_RUNS: &str = "Saving and watching";

#[derive(Args)]
pub struct SimilarArgs {
    #[command(flatten)]
    pub query: QueryArgs,
    /// The word
    pub word: String,
}

#[derive(Args)]
pub struct AnalogyArgs {
    #[command(flatten)]
    pub query: QueryArgs,
    /// Such as man
    pub a: String,
    /// Such as king
    pub b: String,
    /// Such as woman
    pub c: String,
}

#[derive(Args)]
pub struct QueryArgs {
    /// Word vectors, as Convoy, gensim, fastText (.vec) or GloVe writes them
    pub vectors: PathBuf,
    /// How many words to list
    #[arg(long, value_name = "K", default_value = "10", value_parser = whole::<usize, { u64::MAX }>)]
    pub top: usize,
    /// Use only this many of the most frequent words [default: all]
    #[arg(long, value_name = "N", value_parser = whole::<usize, { u64::MAX }>)]
    pub restrict_vocab: Option<usize>,
}

#[derive(Args)]
pub struct EvalArgs {
    /// Word vectors, in word2vec's binary or text format
    pub vectors: PathBuf,
    /// Lines of four words, or of two words and a similarity
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Use only this many of the most frequent words
    #[arg(long, value_name = "N", default_value = "300000")]
    #[arg(value_parser = whole::<NonZeroUsize, { u64::MAX }>)]
    pub restrict_vocab: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Each neighbour alone: slower, and better for rare words
    #[value(alias = "skip-gram")]
    Skipgram,
    /// The mean of the neighbours
    Cbow,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tokenizer {
    /// Unicode's words, in lower case
    Words,
    /// Whatever stands between spaces, as it is
    Whitespace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layout {
    /// Every rank reads and learns a share of the text
    Fused,
    /// Three ranks read each file, one dispatches, and the rest learn
    Staged,
}

#[derive(Clone, Copy, ValueEnum)]
enum Merge {
    /// Average like changes, and add unrelated ones
    Adasum,
    /// Average the models, which ruins the vectors on many learners
    Mean,
}

impl TrainArgs {
    pub fn format(&self) -> Option<VectorFormat> {
        let of_alias =
            |is_binary| if is_binary { VectorFormat::Binary } else { VectorFormat::Text };
        self.format.or(self.aliases.binary.map(of_alias))
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        let by_alias = self.aliases.cbow.or(self.aliases.sg.map(|sg| !sg));
        let is_cbow = by_alias.unwrap_or(matches!(self.mode, Mode::Cbow));
        options.mode = if is_cbow { w2v::Mode::Cbow } else { w2v::Mode::SkipGram };
        options.dim = self.dim;
        options.window = self.window;
        options.negative = self.negative;
        options.min_count = self.min_count;
        options.sample = self.sample;
        options.epochs = self.epochs;
        options.learning_rate = self.lr;
        options.seed = self.seed;
        options.tokenizer = match self.tokenizer {
            Tokenizer::Words => w2v::Tokenizer::Words,
            Tokenizer::Whitespace => w2v::Tokenizer::Whitespace,
        };
        options.text_field = self.text_field.clone();
        options.dashboard = self.dashboard;
        options.target_loss = self.target_loss;
        options.layout = match self.layout {
            Layout::Fused => w2v::Layout::Fused,
            Layout::Staged => w2v::Layout::Staged,
        };
        options.merge = match self.merge {
            Merge::Adasum => w2v::Merge::Adasum,
            Merge::Mean => w2v::Merge::Mean,
        };
        options.learner_fraction = self.learner_fraction;
        options.round_batches = self.round_batches;
        options.batch_size = self.batch_size;
        options
    }
}
