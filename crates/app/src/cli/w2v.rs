//! The flags of `convoy w2v`.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand, ValueEnum};
use w2v_pipeline::{self as w2v, Options, Subwords};

use super::numbers::{fraction, not_negative, positive, whole};

#[derive(Subcommand)]
pub enum W2v {
    /// Train word vectors on text files
    Train(Box<TrainArgs>),
    /// List the words nearest to some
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
    /// Their format; with it, a name that ends in .gz is packed [default: for .bin binary, or fasttext with n-grams; else text]
    #[arg(long, ignore_case = true)]
    format: Option<VectorFormat>,
    /// Also write each word with its count in the text
    #[arg(long, value_name = "FILE", alias = "save_vocab")]
    pub save_vocab: Option<PathBuf>,
    /// Go on training a checkpoint, a fastText model or vectors, and add the text's new words
    #[arg(long, value_name = "CHECKPOINT|VECTORS", alias = "pretrainedVectors")]
    pub init: Option<PathBuf>,
    /// What predicts a word [default: that of --init, or skipgram]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,
    /// The length of a vector [default: that of --init, or 100]
    #[arg(long, value_name = "N", value_parser = whole::<NonZeroU16, 65535>)]
    #[arg(aliases = ["size", "vector-size", "vector_size"])]
    dim: Option<NonZeroU16>,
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
    /// The first learning rate [default: 0.025 for skipgram, 0.05 for cbow or with --subwords]
    #[arg(long, value_name = "X", value_parser = positive::<f32>)]
    #[arg(aliases = ["alpha"])]
    lr: Option<f32>,
    /// Fixes every random choice
    #[arg(long, value_name = "S", default_value_t = Options::default().seed)]
    seed: u64,
    /// How text is cut into words [default: that of --init, or words]
    #[arg(long, ignore_case = true)]
    tokenizer: Option<Tokenizer>,
    /// Join pairs of words that belong together, such as new_york
    #[arg(long)]
    phrases: bool,
    /// The score that such a pair must exceed, as in gensim
    #[arg(long, value_name = "X", default_value = "10", value_parser = not_negative::<f64>, requires = "phrases")]
    phrase_threshold: f64,
    /// Train character n-grams of these lengths, as fastText does, so that unseen words get vectors
    #[arg(long, value_name = "MIN,MAX", value_parser = lengths)]
    subwords: Option<[u32; 2]>,
    /// The buckets that n-grams are hashed to [default: that of --init, or 2000000]
    #[arg(long, value_name = "N", value_parser = whole::<u32, { 1 << 30 }>, alias = "bucket", requires = "subwords")]
    buckets: Option<u32>,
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
    /// What ends a round [default: time on ranks of several threads that can all read the text]
    #[arg(long, ignore_case = true, help_heading = ACROSS_RANKS)]
    rounds_by: Option<RoundEnd>,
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

/// What `--init` was trained with. Flags that are not given take these.
#[derive(Clone, Copy)]
pub struct Inherited {
    pub dim: Option<NonZeroU16>,
    pub is_cbow: bool,
    pub is_whitespace: bool,
    pub subwords: Option<Subwords>,
}

const BUCKETS: u32 = 2_000_000;

fn lengths(text: &str) -> Result<[u32; 2], &'static str> {
    let length = |text: &str| text.trim().parse::<u8>().ok().map(u32::from);
    let lengths = text
        .split_once(',')
        .and_then(|(shortest, longest)| Some([length(shortest)?, length(longest)?]));
    lengths
        .filter(|[shortest, longest]| (1..=*longest).contains(shortest))
        .ok_or("expected two lengths from 1 to 255, the shorter first, such as 3,6")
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
    /// fastText's model, with the n-grams of --subwords
    Fasttext,
}

const ACROSS_RANKS: &str = "Training across ranks";
const LONG_RUNS: &str = "Saving and watching";

#[derive(Args)]
pub struct SimilarArgs {
    #[command(flatten)]
    pub query: QueryArgs,
    /// The words that neighbours should be near [default: a query from each line of standard input, such as `king -man woman`]
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// More of those
    #[arg(long, value_name = "WORD", num_args = 1..)]
    pub positive: Vec<String>,
    /// The words that they should be far from
    #[arg(long, value_name = "WORD", num_args = 1..)]
    pub negative: Vec<String>,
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
    /// Word vectors, as Convoy, gensim, fastText (.bin or .vec) or GloVe writes them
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

#[derive(Clone, Copy, ValueEnum)]
enum RoundEnd {
    /// Every learner trains equally many; with --threads 1, a seed gives the same file
    Batches,
    /// A fast learner trains more, and none waits for a slow one
    Time,
}

impl TrainArgs {
    pub fn format(&self) -> Option<VectorFormat> {
        let of_alias =
            |is_binary| if is_binary { VectorFormat::Binary } else { VectorFormat::Text };
        self.format.or(self.aliases.binary.map(of_alias))
    }

    pub fn options(&self, inherited: Inherited) -> Options {
        let mut options = Options::default();
        let by_alias = self.aliases.cbow.or(self.aliases.sg.map(|sg| !sg));
        let is_cbow = by_alias
            .or(self.mode.map(|mode| matches!(mode, Mode::Cbow)))
            .unwrap_or(inherited.is_cbow);
        options.mode = if is_cbow { w2v::Mode::Cbow } else { w2v::Mode::SkipGram };
        options.dim = self.dim.or(inherited.dim).unwrap_or(options.dim);
        options.window = self.window;
        options.negative = self.negative;
        options.min_count = self.min_count;
        options.sample = self.sample;
        options.epochs = self.epochs;
        options.learning_rate = self.lr;
        options.seed = self.seed;
        let is_whitespace = self
            .tokenizer
            .map_or(inherited.is_whitespace, |it| matches!(it, Tokenizer::Whitespace));
        options.tokenizer =
            if is_whitespace { w2v::Tokenizer::Whitespace } else { w2v::Tokenizer::Words };
        options.phrases = self.phrases.then_some(self.phrase_threshold);
        let buckets = self.buckets.or(inherited.subwords.map(|it| it.buckets)).unwrap_or(BUCKETS);
        options.subwords = self
            .subwords
            .map(|[shortest, longest]| Subwords { shortest, longest, buckets })
            .or(inherited.subwords);
        options.round_end = self.rounds_by.map(|end| match end {
            RoundEnd::Batches => w2v::RoundEnd::Batches,
            RoundEnd::Time => w2v::RoundEnd::Time,
        });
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
