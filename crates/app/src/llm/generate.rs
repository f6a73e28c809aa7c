//! `convoy generate`, for one prompt or many.

use std::path::Path;
use std::sync::Once;
use std::time::Instant;

use anyhow::{Result, ensure};
use llm::{Checkpoint, Completion, Generator, Plan, Prompt, Prompts, Tokenizer};
use serde_json::json;

use super::setup;
use super::{Purpose, answer, load, name_the_flag, open, options, plan};
use crate::cli::GenerateArgs;
use crate::console;
use crate::launch::{Incomplete, RankContext};
use crate::output::{Output, Results};

/// Enough that a batch is bound by arithmetic and not by reading the weights.
const SEQUENCES_PER_RANK: usize = 16;
const FEWEST_SEQUENCES: usize = 32;

pub fn generate(args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    match (&args.prompt, &args.prompts) {
        (_, Some(path)) => many(path, args, rank),
        (prompt, None) => one(prompt.clone().unwrap_or_default(), args, rank),
    }
}

fn one(prompt: String, args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    let models = open(&args.model, Purpose::Generating, rank)?;
    let plan = plan(&models, &args.model, 1, rank)?;
    let mut request = None;
    if rank.is_root() {
        let tokenizer = tokenizer(&models.target, &plan, args, rank)?;
        let prompt = encode(&tokenizer, Prompt::Text(prompt), args, rank).map_err(name_the_flag)?;
        plan.check_prompt(&prompt).map_err(name_the_flag)?;
        request = Some((tokenizer, prompt));
    }
    load(plan, rank, |session| {
        let (tokenizer, prompt) = request.expect("rank 0 has encoded the prompt");
        let mut generator = Generator::new(&tokenizer, &options(&args.sampling))?;
        answer(rank, |on_text| generator.complete(session, &prompt, on_text))
    })
}

fn many(path: &Path, args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    let output =
        args.output.as_deref().filter(|_| rank.is_root()).map(Output::check).transpose()?;
    let prompts = rank.is_root().then(|| Prompts::open(path)).transpose()?;
    let models = open(&args.model, Purpose::Generating, rank)?;
    let usual = FEWEST_SEQUENCES.max(SEQUENCES_PER_RANK * rank.comm.size());
    let plan = plan(&models, &args.model, args.sequences.unwrap_or(usual), rank)?;
    let tokenizer =
        rank.is_root().then(|| tokenizer(&models.target, &plan, args, rank)).transpose()?;
    load(plan, rank, |session| {
        let (prompts, tokenizer) = prompts.zip(tokenizer).expect("rank 0 has both");
        let mut tally = Tally::new();
        let generator = Generator::new(&tokenizer, &options(&args.sampling))?;
        Results::during(output.as_ref(), |results| {
            let encode = |prompt| encode(&tokenizer, prompt, args, rank);
            generator.complete_lines(session, prompts, encode, |number, completion| {
                let outcome = completion.map_err(name_the_flag);
                tally.count(&outcome, rank);
                print_row(results, number, outcome, rank.flags.json)
            })
        })?;
        tally.finish(rank)
    })
}

fn tokenizer(
    checkpoint: &Checkpoint,
    plan: &Plan,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<Tokenizer> {
    let tokenizer = super::tokenizer(checkpoint, plan, &args.model, rank)?;
    setup::note_where_instructions_go(&tokenizer, args.system.as_deref(), rank);
    if args.raw {
        setup::warn_of_unused_template(&args.model, rank);
    }
    if !args.raw && !tokenizer.has_chat_template() && args.system.is_none() {
        rank.note("note: the model has no chat template, so it continues the prompt as with --raw");
    }
    Ok(tokenizer)
}

fn encode(
    tokenizer: &Tokenizer,
    prompt: Prompt,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<Vec<u32>, llm::Error> {
    static WARNING: Once = Once::new();
    let tokens = match prompt {
        Prompt::Text(text) if args.raw => tokenizer.encode(&text),
        prompt => prompt.encode(tokenizer, args.system.as_deref()),
    }?;
    if tokenizer.starts_twice(&tokens) {
        WARNING.call_once(|| {
            rank.warn(
                "a prompt has its start token twice, as one is added for you; leave yours out",
            );
        });
    }
    Ok(tokens)
}

fn print_row(
    results: &mut Results,
    line: usize,
    outcome: Result<Completion>,
    json: bool,
) -> Result<()> {
    match (outcome, json) {
        (Ok(completion), true) => results.print_json(&completion),
        (Err(error), true) => {
            results.print_json(&json!({ "line": line, "error": format!("{error:#}") }))
        }
        (Ok(completion), false) => {
            results.print(format_args!("--- line {line}\n{}\n", completion.text))
        }
        (Err(error), false) => results.print(format_args!("--- line {line} failed: {error:#}\n")),
    }
}

struct Tally {
    start: Instant,
    last_shown: Instant,
    lines: usize,
    failed: usize,
    prompt_tokens: usize,
    new_tokens: usize,
}

impl Tally {
    fn new() -> Self {
        let start = Instant::now();
        Self { start, last_shown: start, lines: 0, failed: 0, prompt_tokens: 0, new_tokens: 0 }
    }

    fn count(&mut self, outcome: &Result<Completion>, rank: &RankContext) {
        if self.last_shown.elapsed() >= 5 * console::LINE_INTERVAL && self.lines > 0 {
            self.show(rank);
        }
        self.lines += 1;
        match outcome {
            Ok(completion) => {
                self.prompt_tokens += completion.prompt_tokens;
                self.new_tokens += completion.tokens.len();
            }
            Err(_) => self.failed += 1,
        }
    }

    fn show(&mut self, rank: &RankContext) {
        let Self { lines, prompt_tokens, new_tokens, .. } = *self;
        let seconds = self.start.elapsed().as_secs_f64();
        rank.note(format_args!(
            "[{lines} line(s), {prompt_tokens} prompt tokens and {new_tokens} new in {seconds:.2} s]"
        ));
        self.last_shown = Instant::now();
    }

    fn finish(mut self, rank: &RankContext) -> Result<()> {
        self.show(rank);
        ensure!(
            self.failed == 0,
            Incomplete(format!("{} of {} line(s) failed", self.failed, self.lines))
        );
        Ok(())
    }
}
