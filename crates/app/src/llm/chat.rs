//! `convoy chat`.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use comm::Activity;
use llm::Error::{Interrupted, PromptFarTooLong, PromptTooLong};
use llm::{Generator, Message, Session};
use signal_hook::consts::SIGINT;

use super::keyboard::Turns;
use super::{Purpose, load, open, options, plan, sum_up, tokenizer};
use crate::cli::ChatArgs;
use crate::console;
use crate::launch::{self, RankContext};

/// Whether Ctrl-C has been pressed since the turn began.
static INTERRUPTION: AtomicBool = AtomicBool::new(false);

pub fn chat(args: &ChatArgs, rank: &RankContext) -> Result<()> {
    rank.will_read(["/dev/stdin"])?;
    let options = options(&args.sampling)?;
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
        let mut generator = Generator::new(&tokenizer, &options)?.stopping_on(&INTERRUPTION);
        let mut turns = Turns::open(rank).context("standard input")?;
        if let Turns::Edited(..) = turns {
            // A second one, before the answer has stopped, ends the job.
            launch::on_signal(|signal| signal == SIGINT && !INTERRUPTION.swap(true, Relaxed));
        }
        let mut refused = 0;
        loop {
            let typing = rank.comm.tracer().span(Activity::Waiting);
            let (number, text) = match turns.next() {
                None => break,
                Some(Err(error)) if error.kind() == ErrorKind::FileTooLarge => {
                    console::log(format_args!("{error}, and is passed over\n"));
                    refused += 1;
                    continue;
                }
                Some(turn) => turn.context("standard input")?,
            };
            drop(typing);
            let expected_len = history.len() + 2;
            match answer(&mut generator, session, &mut history, &text, rank) {
                Err(error)
                    if matches!(
                        error.downcast_ref(),
                        Some(PromptTooLong { .. } | PromptFarTooLong { .. })
                    ) =>
                {
                    console::log(format_args!("line {number} is passed over: {error}\n"));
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

/// Prints it as it comes, or as one line of JSON. One that is stopped stays in the chat as far as it came.
fn answer(
    generator: &mut Generator,
    session: &mut Session,
    history: &mut Vec<Message>,
    text: &str,
    rank: &RankContext,
) -> Result<()> {
    let (start, mut said) = (Instant::now(), String::new());
    INTERRUPTION.store(false, Relaxed);
    let outcome = generator.chat(session, history, text, |piece| {
        said += piece;
        if rank.flags.json { Ok(()) } else { console::print(piece) }
    });
    match outcome {
        Ok(completion) if rank.flags.json => console::print_json(&completion),
        Ok(completion) => sum_up(&completion, start, rank),
        Err(error) if matches!(error.downcast_ref(), Some(Interrupted)) => {
            history.extend([Message::user(text), Message::assistant(said)]);
            console::print(if rank.flags.json { "" } else { "\n" }).map(|()| rank.note("[stopped]"))
        }
        Err(error) => Err(error),
    }
}
