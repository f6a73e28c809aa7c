//! From the model's flags to a running model. Each step is collective.

use anyhow::{Result, anyhow};
use comm::Rank;
use cpu_kernels::WeightFormat;
use llm::{Checkpoint, LoadOptions, Plan, Session};
use sched::Pool;

use crate::cli::{ModelArgs, Quantization};
use crate::downloads;
use crate::launch::RankContext;

pub fn open(args: &ModelArgs, rank: &RankContext) -> Result<Checkpoint> {
    Ok(Checkpoint::open(&downloads::hub(rank.flags.quiet), &args.model)?)
}

pub fn plan<'a>(
    checkpoint: &'a Checkpoint,
    args: &ModelArgs,
    rank: &RankContext<'a>,
) -> Result<Plan<'a>> {
    let mut options = LoadOptions::default();
    options.quantize = args.quantize.map(|Quantization::Q8_0| WeightFormat::Q8_0);
    options.context = args.ctx;
    options.split = args.split.clone();
    options.micro_batch = args.micro_batch;
    Plan::new(rank.comm, checkpoint, &options).map_err(name_the_flag)
}

/// Shows the placement, loads, and runs `drive` on rank 0.
pub fn load<'a>(
    plan: Plan<'a>,
    pool: &'a mut Pool,
    rank: &RankContext,
    drive: impl FnOnce(&mut Session) -> Result<()>,
) -> Result<()> {
    let layers = plan.layers(rank.comm.rank());
    let line = format!(
        "{}: layers {} to {}{}, {} thread(s), {}",
        rank.comm.rank(),
        layers.start,
        layers.end - 1,
        if rank.is_root() { " and the output" } else { "" },
        pool.threads(),
        plan.isa(),
    );
    for line in rank.comm.gather(Rank::ROOT, line.as_bytes())?.iter() {
        rank.note(String::from_utf8_lossy(line));
    }
    plan.load(pool)?.run(drive).map(drop)
}

/// The library knows its options, but not their flags.
pub fn name_the_flag(error: llm::Error) -> anyhow::Error {
    match error {
        llm::Error::Option { name: "context", problem } => anyhow!("--ctx: {problem}"),
        llm::Error::Option { name, problem } => anyhow!("--{}: {problem}", name.replace('_', "-")),
        llm::Error::PromptTooLong { .. } => anyhow!("{error} (--ctx)"),
        error => error.into(),
    }
}
