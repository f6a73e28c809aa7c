//! `convoy chat`.

use std::io::{self, ErrorKind, IsTerminal};

use anyhow::{Context, Result, ensure};
use comm::{Activity, Launch};
use llm::Error::{PromptFarTooLong, PromptTooLong};
use llm::{Generator, Message};

use super::{Purpose, answer, load, open, options, plan, tokenizer};
use crate::cli::ChatArgs;
use crate::console;
use crate::launch::RankContext;

pub fn chat(args: &ChatArgs, rank: &RankContext) -> Result<()> {
    rank.will_read(["/dev/stdin"])?;
    let models = open(&args.model, Purpose::Generating, rank)?;
    let plan = plan(&models, &args.model, 1, rank)?;
    let mut history = Vec::from_iter(args.system.iter().map(Message::system));
    let tokenizer =
        rank.is_root().then(|| tokenizer(&models.target, &plan, &args.model, rank)).transpose()?;
    if let Some(tokenizer) = &tokenizer {
        // A template that is missing or broken shows now, not after the user has typed.
        tokenizer.encode_chat(&[history.as_slice(), &[Message::user("")]].concat())?;
        super::setup::note_where_instructions_go(tokenizer, args.system.as_deref(), rank);
    }
    load(plan, rank, |session| {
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
            let typing = rank.comm.tracer().span(Activity::Waiting);
            let line = match lines.next() {
                None => break cue("\n"),
                Some(Err(error)) if error.kind() == ErrorKind::FileTooLarge => {
                    console::log(format_args!("{error}, and is passed over\n"));
                    refused += 1;
                    continue;
                }
                Some(line) => line.context("standard input")?,
            };
            drop(typing);
            let expected_len = history.len() + 2;
            match answer(rank, |on_text| generator.chat(session, &mut history, &line.text, on_text))
            {
                Err(error)
                    if matches!(
                        error.downcast_ref(),
                        Some(PromptTooLong { .. } | PromptFarTooLong { .. })
                    ) =>
                {
                    console::log(format_args!("line {} is passed over: {error}\n", line.number));
                    refused += 1;
                }
                Ok(()) if history.len() < expected_len => {
                    rank.warn("the context is full, so the oldest turns were forgotten");
                }
                outcome => outcome?,
            }
        }
        ensure!(refused == 0, "{refused} line(s) did not fit the context (--ctx)");
        Ok(())
    })
}
