//! From the model's flags to a running model. Each step is collective.

use anyhow::{Result, anyhow};
use comm::Rank;
use cpu_kernels::WeightFormat;
use indicatif::DecimalBytes;
use llm::{Checkpoint, LoadOptions, Plan, Session, Tokenizer};

use crate::cli::{ModelArgs, ModelSource, Quantization};
use crate::downloads;
use crate::launch::RankContext;

pub fn open(args: &ModelSource, rank: &RankContext) -> Result<Checkpoint> {
    let checkpoint = Checkpoint::open(&downloads::hub(rank.flags.quiet), &args.model)?;
    rank.will_read(checkpoint.files())?;
    Ok(checkpoint)
}

/// Only rank 0 needs it, so this is not collective.
pub fn tokenizer(checkpoint: &Checkpoint, plan: &Plan, rank: &RankContext) -> Result<Tokenizer> {
    let tokenizer = checkpoint.tokenizer()?.for_context(plan.context());
    rank.will_read(tokenizer.files())?;
    Ok(tokenizer)
}

pub fn plan<'a>(
    checkpoint: &'a Checkpoint,
    args: &ModelArgs,
    sequences: usize,
    rank: &RankContext<'a>,
) -> Result<Plan<'a>> {
    let mut options = LoadOptions::default();
    options.quantize = args.quantize.map(|format| match format {
        Quantization::Q8_0 => WeightFormat::Q8_0,
        Quantization::Q4_0 => WeightFormat::Q4_0,
    });
    options.sequences = sequences.try_into().ok();
    options.memory = args.memory;
    options.context = args.ctx;
    options.split = args.split.clone();
    options.micro_batch = args.micro_batch;
    let plan = Plan::new(rank.comm, checkpoint, &options).map_err(name_the_flag)?;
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
    let (mut pool, own) = (rank.pool()?, rank.comm.rank());
    let plan = plan.suited_to_speeds(&mut pool)?;
    let layers = plan.layers(own);
    let line = format!(
        "{own}: layers {} to {}{}, {} thread(s), {}; {} of weights, and at most {} of cache",
        layers.start,
        layers.end - 1,
        if rank.is_root() { " and the output" } else { "" },
        pool.threads(),
        plan.isa(),
        DecimalBytes(plan.weight_bytes(own)),
        DecimalBytes(plan.cache_bytes(own)),
    );
    for line in rank.comm.gather(Rank::ROOT, line.as_bytes())?.iter() {
        rank.note(String::from_utf8_lossy(line));
    }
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
    plan.load(&mut pool)?.run(drive).map(drop)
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
        llm::Error::DoesNotFit { .. } => anyhow!(
            "{error}; --quantize or a lower --ctx takes less, and --memory or ulimit may limit it"
        ),
        error => error.into(),
    }
}
