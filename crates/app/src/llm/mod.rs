//! `generate` and `chat`.

mod setup;

use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use comm::Launch;
use llm::{Completion, FinishReason, GenerateOptions, Generator, Message};

pub use self::setup::{load, name_the_flag, open, plan};
use crate::cli::{ChatArgs, GenerateArgs, SamplingArgs};
use crate::console;
use crate::launch::RankContext;

pub fn generate(args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    let checkpoint = open(&args.model, rank)?;
    let plan = plan(&checkpoint, &args.model, rank)?;
    let mut request = None;
    if rank.is_root() {
        let tokenizer = checkpoint.tokenizer()?;
        let prompt = encode_prompt(&tokenizer, args, rank)?;
        plan.check_prompt(&prompt).map_err(name_the_flag)?;
        request = Some((tokenizer, prompt));
    }
    load(plan, &mut rank.pool()?, rank, |session| {
        let (tokenizer, prompt) = request.expect("rank 0 has encoded the prompt");
        let mut generator = Generator::new(&tokenizer, &options(&args.sampling))?;
        answer(rank, |on_text| generator.complete(session, &prompt, on_text))
    })
}

fn encode_prompt(
    tokenizer: &llm::Tokenizer,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<Vec<u32>> {
    if !args.raw && (tokenizer.has_chat_template() || args.system.is_some()) {
        let system = args.system.iter().map(Message::system);
        return Ok(
            tokenizer.encode_chat(&Vec::from_iter(system.chain([Message::user(&args.prompt)])))?
        );
    } else if !args.raw {
        rank.note("note: the model has no chat template, so it continues the prompt as with --raw");
    }
    Ok(tokenizer.encode(&args.prompt)?)
}

pub fn chat(args: &ChatArgs, rank: &RankContext) -> Result<()> {
    let checkpoint = open(&args.model, rank)?;
    let plan = plan(&checkpoint, &args.model, rank)?;
    let mut history = Vec::from_iter(args.system.iter().map(Message::system));
    let tokenizer = rank.is_root().then(|| checkpoint.tokenizer()).transpose()?;
    if let Some(tokenizer) = &tokenizer {
        // A template that is missing or broken shows now, not after the user has typed.
        tokenizer.encode_chat(&[history.as_slice(), &[Message::user("")]].concat())?;
    }
    load(plan, &mut rank.pool()?, rank, |session| {
        let tokenizer = tokenizer.expect("rank 0 has read the tokenizer");
        let mut generator = Generator::new(&tokenizer, &options(&args.sampling))?;
        // A launcher puts a pipe between the keyboard and rank 0.
        let typed = io::stdin().is_terminal() || Launch::detect().is_some();
        let cue = |text| {
            if typed && !rank.flags.quiet && !rank.flags.json {
                console::log(text);
            }
        };
        let mut lines = text::Lines::new(io::stdin().lock());
        let mut refused = 0;
        loop {
            cue("> ");
            let Some(line) = lines.next().transpose().context("standard input")? else {
                break cue("\n");
            };
            let expected_len = history.len() + 2;
            match answer(rank, |on_text| generator.chat(session, &mut history, &line.text, on_text))
            {
                Err(error)
                    if matches!(error.downcast_ref(), Some(llm::Error::PromptTooLong { .. })) =>
                {
                    console::log(format_args!("line {} is passed over: {error}\n", line.number));
                    refused += 1;
                }
                Ok(()) if history.len() < expected_len => {
                    rank.note("note: the context is full, so the oldest turns were forgotten");
                }
                outcome => outcome?,
            }
        }
        ensure!(refused == 0, "{refused} line(s) did not fit the context (--ctx)");
        Ok(())
    })
}

fn options(args: &SamplingArgs) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.max_tokens = args.max_tokens;
    options.temperature = args.temperature;
    options.top_k = args.top_k;
    options.top_p = args.top_p;
    options.seed = args.seed;
    options
}

/// Prints what `complete` generates: as it comes, or as one line of JSON.
fn answer(
    rank: &RankContext,
    complete: impl FnOnce(&mut dyn FnMut(&str) -> Result<()>) -> Result<Completion>,
) -> Result<()> {
    if rank.flags.json {
        return console::print_json(&complete(&mut |_| Ok(()))?);
    }
    let start = Instant::now();
    let completion = complete(&mut |text| console::print(text))?;
    console::print("\n")?;
    let cut_off = match completion.finish_reason {
        FinishReason::Length => "; cut off by --max-tokens or --ctx",
        _ => "",
    };
    rank.note(format_args!(
        "[{} prompt tokens and {} new in {:.2} s{cut_off}]",
        completion.prompt_tokens,
        completion.tokens.len(),
        start.elapsed().as_secs_f64(),
    ));
    Ok(())
}
