//! The commands that run a language model.

mod batch;
mod chat;
mod generate;
mod keyboard;
mod score;
mod serve;
mod setup;

use std::time::Instant;

use anyhow::Result;
use llm::{Completion, FinishReason, GenerateOptions};

pub use self::chat::chat;
pub use self::generate::generate;
pub use self::score::{perplexity, tokenize};
pub use self::serve::serve;
pub use self::setup::{Purpose, load, name_the_flag, open, plan, tokenizer};
use crate::cli::SamplingArgs;
use crate::console;
use crate::launch::RankContext;

/// Enough that a batch is bound by arithmetic and not by reading the weights.
const SEQUENCES_PER_RANK: usize = 16;
const FEWEST_SEQUENCES: usize = 32;

fn usual_sequences(rank: &RankContext) -> usize {
    FEWEST_SEQUENCES.max(SEQUENCES_PER_RANK * rank.comm.size())
}

fn options(args: &SamplingArgs) -> Result<GenerateOptions> {
    let mut options = GenerateOptions::default();
    options.max_tokens = args.max_tokens.unwrap_or(options.max_tokens);
    options.temperature = args.temperature;
    options.top_k = args.top_k;
    options.top_p = args.top_p;
    options.min_p = args.min_p;
    options.repeat_penalty = args.repeat_penalty;
    options.seed = args.seed;
    options.check().map_err(name_the_flag)?;
    Ok(options)
}

/// Ends the text of an answer that was begun at `start`.
fn sum_up(completion: &Completion, start: Instant, rank: &RankContext) -> Result<()> {
    console::print("\n")?;
    let cut_off = match completion.finish_reason {
        FinishReason::Length => "; cut off by --max-tokens or --ctx",
        _ => "",
    };
    let drafted = completion.accepted_tokens.zip(completion.draft_tokens);
    let drafted = drafted
        .map_or(String::new(), |(right, all)| format!("; {right} of {all} proposals were right"));
    rank.note(format_args!(
        "[{} prompt tokens and {} new in {:.2} s{drafted}{cut_off}]",
        completion.prompt_tokens,
        completion.tokens.len(),
        start.elapsed().as_secs_f64(),
    ));
    Ok(())
}
