//! The commands that run a language model.

mod chat;
mod generate;
mod score;
mod setup;

use std::time::Instant;

use anyhow::Result;
use llm::{Completion, FinishReason, GenerateOptions};

pub use self::chat::chat;
pub use self::generate::generate;
pub use self::score::{perplexity, tokenize};
pub use self::setup::{Purpose, load, name_the_flag, open, plan, tokenizer};
use crate::cli::SamplingArgs;
use crate::console;
use crate::launch::RankContext;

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
