//! A model's speed on made-up tokens, without sampling, as llama-bench measures it.

use anyhow::Result;
use llm::Session;
use serde::Serialize;

use super::{median_of, seconds};
use crate::cli::BenchLlmArgs;
use crate::launch::RankContext;
use crate::llm::{load, name_the_flag, open, plan};
use crate::{console, memory};

#[derive(Default, Serialize)]
struct Report {
    prompt_tokens_per_s: Option<f64>,
    generated_tokens_per_s: Option<f64>,
    peak_memory_bytes: Vec<u64>,
}

pub fn llm(args: &BenchLlmArgs, rank: &RankContext) -> Result<()> {
    let checkpoint = open(&args.model, rank)?;
    let plan = plan(&checkpoint, &args.model, rank)?;
    let (longest, context) = (args.prompt_tokens.max(args.new_tokens) as usize, plan.context());
    if longest > context {
        return Err(name_the_flag(llm::Error::PromptTooLong { tokens: longest, context }));
    }
    let tokens = Vec::from_iter((0..longest).map(|at| (at * 7919 % plan.vocabulary()) as u32));

    let mut report = Report::default();
    load(plan, &mut rank.pool()?, rank, |session| {
        let (prompt, new) =
            (&tokens[..args.prompt_tokens as usize], &tokens[..args.new_tokens as usize]);
        report.prompt_tokens_per_s = rate(session, prompt, prompt.len(), args.repeats.get())?;
        report.generated_tokens_per_s = rate(session, new, 1, args.repeats.get())?;
        Ok(())
    })?;
    report.peak_memory_bytes = memory::peaks(rank.comm)?;
    match (rank.is_root(), rank.flags.json) {
        (false, _) => Ok(()),
        (true, true) => console::print_json(&report),
        (true, false) => print(&report),
    }
}

/// Tokens a second, feeding them from an empty context and taking logits after each `step`.
fn rate(session: &mut Session, tokens: &[u32], step: usize, repeats: usize) -> Result<Option<f64>> {
    if tokens.is_empty() {
        return Ok(None);
    }
    // Warms the caches and the buffers' pages.
    session.logits(&tokens[..step])?;
    let mut run = || {
        session.clear();
        (step..=tokens.len())
            .step_by(step)
            .try_for_each(|len| Ok(session.logits(&tokens[..len]).map(drop)?))
    };
    Ok(Some(tokens.len() as f64 / median_of(repeats, || seconds(&mut run))?))
}

fn print(report: &Report) -> Result<()> {
    let rates =
        [("prompt", report.prompt_tokens_per_s), ("generation", report.generated_tokens_per_s)];
    for (name, rate) in rates.into_iter().filter_map(|(name, rate)| Some((name, rate?))) {
        console::print(format_args!("{name:<12} {rate:.1} tokens a second\n"))?;
    }
    for (rank, bytes) in report.peak_memory_bytes.iter().enumerate() {
        console::print(format_args!("peak memory  {} MB on rank {rank}\n", bytes / 1_000_000))?;
    }
    Ok(())
}
