//! A model's speed on made-up tokens, without sampling, as llama-bench measures it.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use llm::{GenerateOptions, Sequence, Session};
use serde::Serialize;

use super::{median_of, seconds};
use crate::cli::BenchLlmArgs;
use crate::launch::RankContext;
use crate::llm::{Purpose, load, name_the_flag, open, plan};
use crate::{console, memory};

#[derive(Default, Serialize)]
struct Report {
    prompt_tokens_per_s: Option<f64>,
    generated_tokens_per_s: Option<f64>,
    peak_memory_bytes: Vec<u64>,
    tensor_parallel: usize,
}

pub fn llm(args: &BenchLlmArgs, rank: &RankContext) -> Result<()> {
    let models = open(&args.model, Purpose::Timing, rank)?;
    let [prompt_len, prompt_depth, depth, new] =
        [args.prompt_tokens, args.prompt_depth, args.depth, args.new_tokens]
            .map(|count| count as usize);
    let (longest, mut model) = ((prompt_depth + prompt_len).max(depth + new), args.model.clone());
    model.ctx = model.ctx.or(longest.clamp(1, models.target.max_context()).try_into().ok());
    let plan = plan(&models, &model, args.sequences, rank)?;
    let (context, vocabulary, fitting) = (plan.context(), plan.vocabulary(), plan.sequences());
    if longest > context {
        return Err(name_the_flag(llm::Error::PromptTooLong { tokens: longest, context }));
    }
    ensure!(fitting == args.sequences, "--sequences: the memory has room for {fitting}");
    let made_up = |first: usize, len| {
        Vec::from_iter((0..len).map(|at| ((first + at * 7919) % vocabulary) as u32))
    };

    let (mut report, repeats) = (Report::default(), args.repeats.get());
    load(plan, rank, |session| {
        report.tensor_parallel = session.plan().tensor_parallel();
        if prompt_len > 0 {
            let prompt = |run| [made_up(0, prompt_depth), made_up(run, prompt_len)].concat();
            let seconds = prompt_seconds(session, prompt, prompt_depth, repeats)?;
            report.prompt_tokens_per_s = Some(prompt_len as f64 / seconds);
        }
        if new > 0 {
            let scripts = Vec::from_iter((0..fitting).map(|first| made_up(first, depth + new)));
            report.generated_tokens_per_s =
                Some(generation_rate(session, &scripts, depth, repeats)?);
        }
        Ok(())
    })?;
    report.peak_memory_bytes = memory::peaks(rank.comm)?;
    match (rank.is_root(), rank.flags.json) {
        (false, _) => Ok(()),
        (true, true) => console::print_json(&report),
        (true, false) => print(&report),
    }
}

/// Each run has a `prompt` of its own, whose first `depth` tokens stay in the cache.
fn prompt_seconds(
    session: &mut Session,
    prompt: impl Fn(usize) -> Vec<u32>,
    depth: usize,
    repeats: usize,
) -> Result<f64> {
    let mut runs = 0;
    let mut run = || {
        if depth == 0 {
            session.clear();
        }
        runs += 1;
        Ok(session.logits(&prompt(runs)).map(drop)?)
    };
    // Warms the caches and the buffers' pages.
    run()?;
    median_of(repeats, || seconds(&mut run))
}

/// Each script's first `depth` tokens are in the cache before the timing starts.
fn generation_rate(
    session: &mut Session,
    scripts: &[Vec<u32>],
    depth: usize,
    repeats: usize,
) -> Result<f64> {
    let mut run = |end: usize| {
        let scripted = scripts
            .iter()
            .map(|tokens| Ok(Scripted { tokens: &tokens[..end], depth, shown: depth + 1 }));
        session.run_all(scripted, |_| anyhow::Ok(()))
    };
    run(depth + 1)?;
    let end = scripts[0].len();
    Ok((scripts.len() * (end - depth)) as f64 / median_of(repeats, || seconds(|| run(end)))?)
}

/// Gives its next token only once the last one's logits are there, as sampling would.
struct Scripted<'a> {
    tokens: &'a [u32],
    depth: usize,
    shown: usize,
}

impl Sequence for Scripted<'_> {
    fn tokens(&self) -> &[u32] {
        &self.tokens[..self.shown]
    }

    fn first_scored(&self) -> usize {
        self.depth
    }

    fn take_logits(&mut self, _: &[f32]) {
        self.shown = self.tokens.len().min(self.shown + 1);
    }

    fn top_k(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(GenerateOptions::default().top_k)
    }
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
