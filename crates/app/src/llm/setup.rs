//! From the model's flags to a running model. Each step is collective.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use comm::Rank;
use cpu_kernels::{CacheFormat, WeightFormat};
use indicatif::DecimalBytes;
use llm::{Checkpoint, Draft, LoadOptions, Plan, Session, Tokenizer};

use crate::cli::{GroupSize, KvCache, ModelArgs, Quantization};
use crate::launch::RankContext;
use crate::{devices, downloads};

/// What `--draft` takes in place of a model.
const LOOKUP: &str = "lookup";

/// What a job does with its model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Generating,
    Scoring,
    Timing,
}

pub struct Models {
    pub target: Checkpoint,
    /// Only rank 0 runs it.
    draft: Option<Checkpoint>,
    purpose: Purpose,
}

pub fn open(args: &ModelArgs, purpose: Purpose, rank: &RankContext) -> Result<Models> {
    let open = |model: &Path| {
        let checkpoint = Checkpoint::open(&downloads::hub(rank.flags.quiet), model)?;
        rank.will_read(checkpoint.files())?;
        anyhow::Ok(checkpoint)
    };
    let draft = args.draft.as_deref().filter(|_| rank.is_root());
    if draft.is_some() && purpose != Purpose::Generating {
        rank.warn("--draft has no effect here, as no token is sampled");
    }
    if purpose != Purpose::Generating {
        warn_of_unused_template(args, rank);
        if args.literal_text && rank.is_root() {
            rank.warn("--literal-text has no effect here, as no special token is looked for");
        }
    }
    let draft = draft.filter(|&name| purpose == Purpose::Generating && name != LOOKUP);
    let target = open(&args.source.model)?;
    Ok(Models { target, draft: draft.map(open).transpose().context("--draft")?, purpose })
}

/// Only rank 0 needs it, so this is not collective.
pub fn tokenizer(
    checkpoint: &Checkpoint,
    plan: &Plan,
    args: &ModelArgs,
    rank: &RankContext,
) -> Result<Tokenizer> {
    let mut tokenizer = checkpoint.tokenizer()?.for_context(plan.context());
    if let Some(path) = &args.chat_template {
        tokenizer = tokenizer.with_chat_template(path).context("--chat-template")?;
    }
    if args.literal_text {
        tokenizer = tokenizer.with_literal_text().map_err(name_the_flag)?;
    }
    for (name, json) in &args.template_var {
        tokenizer = tokenizer.with_template_variable(name, json).map_err(name_the_flag)?;
        if !tokenizer.template_mentions(name) {
            rank.warn(format_args!(
                "--template-var {name} has no effect, as the chat template does not use it"
            ));
        }
    }
    rank.will_read(tokenizer.files())?;
    Ok(tokenizer)
}

/// For responses: a name on the hub, or else the last part of a path.
pub fn model_name(args: &ModelArgs) -> String {
    let given = &args.source.model;
    let local = given.exists().then(|| std::path::absolute(given).ok()).flatten();
    local
        .as_deref()
        .and_then(Path::file_name)
        .unwrap_or(given.as_os_str())
        .to_string_lossy()
        .into_owned()
}

/// For a job that lays out no conversation.
pub fn warn_of_unused_template(args: &ModelArgs, rank: &RankContext) {
    if rank.is_root() && (args.chat_template.is_some() || !args.template_var.is_empty()) {
        rank.warn(
            "--chat-template and --template-var have no effect here, as there is no conversation",
        );
    }
}

pub fn note_where_instructions_go(tokenizer: &Tokenizer, system: Option<&str>, rank: &RankContext) {
    if system.is_some() && !tokenizer.has_system_role() {
        rank.note(
            "note: the chat template has no system role, so --system goes before the first turn",
        );
    }
}

pub fn plan<'a>(
    models: &'a Models,
    args: &ModelArgs,
    sequences: usize,
    rank: &RankContext<'a>,
) -> Result<Plan<'a>> {
    let mut options = LoadOptions::default();
    options.quantize = args.quantize.map(|format| match format {
        Quantization::Q8_0 => WeightFormat::Q8_0,
        Quantization::Q4_0 => WeightFormat::Q4_0,
    });
    options.kv_cache = match args.kv_cache {
        KvCache::F16 => CacheFormat::F16,
        KvCache::Q8_0 => CacheFormat::Q8_0,
    };
    options.threads = Some(rank.threads_without_note()?);
    options.sequences = sequences.try_into().ok();
    options.memory = args.memory;
    options.context = args.ctx;
    options.split = args.split.clone();
    options.micro_batch = args.micro_batch;
    options.gpus = devices::for_language_models(args.backend.map(Into::into), rank)?;
    options.gpu_layers = args.gpu_layers;
    options.only_scores = models.purpose == Purpose::Scoring;
    match args.tensor_parallel {
        Some(GroupSize::Ranks(size)) => options.tensor_parallel = Some(size),
        Some(GroupSize::Auto) if args.split.is_some() && rank.is_root() => {
            rank.warn("with --split, --tensor-parallel auto means 1; give a number for more");
        }
        _ => {}
    }
    let lookup = args
        .draft
        .as_ref()
        .filter(|_| models.purpose == Purpose::Generating)
        .map(|_| Draft::Lookup);
    let draft = models.draft.as_ref().map(Draft::Model).or(lookup);
    let plan =
        Plan::with_draft(rank.comm, &models.target, &options, draft).map_err(name_the_flag)?;
    if let Some((size, asked)) = plan.given_micro_batch().zip(args.micro_batch)
        && size < asked.get()
        && rank.is_root()
    {
        rank.warn(format_args!("--micro-batch is lowered to {size}, for lack of memory"));
    }
    Ok(plan)
}

/// Shows the placement, loads, and runs `drive` on rank 0.
pub fn load(
    plan: Plan,
    rank: &RankContext,
    drive: impl FnOnce(&mut Session) -> Result<()>,
) -> Result<()> {
    load_with_parts(plan, rank, |session, _| drive(session))
}

/// The same, and `drive` also gets a line on each rank's part.
pub fn load_with_parts(
    plan: Plan,
    rank: &RankContext,
    drive: impl FnOnce(&mut Session, Vec<String>) -> Result<()>,
) -> Result<()> {
    let (mut pool, own) = (rank.pool()?, rank.comm.rank());
    let plan = plan.suited_to_speeds(&mut pool)?;
    if let Some(choice) = plan.choice().filter(|_| rank.is_root()) {
        rank.note(format_args!("--tensor-parallel is {}: {choice}", plan.tensor_parallel()));
    }
    let line = format!(
        "{own}: {}; {} of weights, and at most {} of cache",
        placement(&plan, own, pool.threads()),
        DecimalBytes(plan.weight_bytes(own)),
        DecimalBytes(plan.cache_bytes(own)),
    );
    let parts = rank.comm.gather(Rank::ROOT, line.as_bytes())?;
    let parts = Vec::from_iter(parts.iter().map(|line| String::from_utf8_lossy(line).into_owned()));
    parts.iter().for_each(|line| rank.note(line));
    if rank.is_root() {
        let (sequences, context) = (plan.sequences(), plan.context());
        let shorter = match plan.concurrency() {
            more if more > sequences => format!(", or up to {more} shorter ones"),
            _ => String::new(),
        };
        rank.note(format_args!(
            "the cache holds {sequences} sequence(s) of up to {context} tokens{shorter}"
        ));
    }
    plan.load(&mut pool)?.run(|session| drive(session, parts)).map(drop)
}

/// What each of a rank's devices has.
fn placement(plan: &Plan, own: Rank, threads: usize) -> String {
    let work = |layers: Range<usize>, gpu| {
        let share_of = |share: f64, what: String| match share {
            1.0 => what,
            _ => format!("{:.0}% of {what}", 100.0 * share),
        };
        let layers = layers.clone().last().map(|last| format!("layers {} to {last}", layers.start));
        let layers = layers.map(|layers| share_of(plan.share_of_layers(own), layers));
        let output =
            Some(plan.share_of_output(own)).filter(|&it| it > 0.0 && plan.output_gpu(own) == gpu);
        let output = output.map(|share| share_of(share, "the output".into()));
        let parts = Vec::from_iter(layers.into_iter().chain(output));
        (!parts.is_empty()).then(|| parts.join(" and "))
    };
    let (layers, on_gpus) = (plan.layers(own), plan.gpu_layers(own));
    let on_cpu = work(layers.start..on_gpus.first().map_or(layers.end, |first| first.start), None);
    let on_cpu = on_cpu.map(|work| format!("{work}, {threads} thread(s), {}", plan.isa()));
    let on_gpus = on_gpus.into_iter().zip(plan.gpus()).enumerate().map(|(at, (layers, gpu))| {
        format!("{} on {}", work(layers, Some(at)).unwrap_or("nothing".into()), gpu.name())
    });
    Vec::from_iter(on_cpu.into_iter().chain(on_gpus)).join("; ")
}

/// The library knows its options, but not their flags.
pub fn name_the_flag(error: llm::Error) -> anyhow::Error {
    match error {
        llm::Error::Option { name: "context", problem } => anyhow!("--ctx: {problem}"),
        llm::Error::Option { name, problem } => anyhow!("--{}: {problem}", name.replace('_', "-")),
        llm::Error::PromptTooLong { .. }
        | llm::Error::PromptFarTooLong { .. }
        | llm::Error::TextTooShort { .. } => {
            anyhow!("{error} (--ctx)")
        }
        llm::Error::TooManyRanks { .. } => {
            anyhow!("{error}; a higher --tensor-parallel lets them share layers")
        }
        llm::Error::DoesNotFit { .. } => anyhow!(
            "{error}; --quantize or a lower --ctx takes less, and --memory or ulimit may limit it"
        ),
        error => error.into(),
    }
}
