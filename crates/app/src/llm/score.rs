//! `convoy tokenize` and `convoy perplexity`.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use comm::Room;
use llm::{Perplexity, Tokenizer};

use super::{Purpose, load, name_the_flag, open, plan, tokenizer};
use crate::cli::{ModelArgs, ModelSource, PerplexityArgs};
use crate::launch::RankContext;
use crate::progress::Meter;
use crate::{console, downloads};

const LONGEST_TEXT: u64 = 100_000_000;
/// A tokenizer needs about so many times a text's size.
const TOKENIZER_GROWTH: u64 = 70;
/// llama.cpp's.
const WINDOW: usize = 512;

pub fn tokenize(source: &ModelSource, rank: &RankContext) -> Result<()> {
    if !rank.is_root() {
        return Ok(());
    }
    let tokenizer = Tokenizer::open(&downloads::hub(rank.flags.quiet), &source.model)?;
    rank.will_read(tokenizer.files().iter().map(AsRef::as_ref).chain([Path::new("/dev/stdin")]))?;
    let text = read(io::stdin().lock()).context("standard input")?;
    console::print_json(&tokenizer.encode_plain(&text)?)
}

fn read(input: impl io::Read) -> Result<String> {
    let text = text::read_all(input, LONGEST_TEXT)?;
    Room::now()
        .check(TOKENIZER_GROWTH * text.len() as u64)
        .context("it is too long to tokenize")?;
    Ok(text)
}

pub fn perplexity(args: &PerplexityArgs, rank: &RankContext) -> Result<()> {
    let name = || args.file.display().to_string();
    let read = || read(File::open(&args.file)?);
    let text = rank.is_root().then(read).transpose().with_context(name)?;
    let models = open(&args.model, Purpose::Scoring, rank)?;
    let ctx = args.model.ctx.or(NonZeroUsize::new(WINDOW.min(models.target.max_context())));
    // With a second window, the ranks do not run dry between two.
    let plan = plan(&models, &ModelArgs { ctx, ..args.model.clone() }, 2, rank)?;
    let mut request = None;
    if let Some(text) = text {
        let tokenizer = tokenizer(&models.target, &plan, &args.model, rank)?;
        let tokens = Perplexity::tokens(&tokenizer, &text)?;
        Perplexity::check(&tokens, plan.context()).map_err(name_the_flag).with_context(name)?;
        request = Some((tokenizer, tokens));
    }
    load(plan, rank, |session| {
        let (tokenizer, tokens) = request.expect("rank 0 has read the text");
        let (start, context, mut meter) =
            (Instant::now(), session.plan().context(), Meter::new(rank.flags.quiet));
        let windows = tokens.len() / context;
        let result = Perplexity::measure(session, &tokenizer, &tokens, move |so_far| {
            let done = so_far.windows as f64 / windows as f64;
            meter.show(done, start.elapsed().as_secs_f64(), || {
                format!("perplexity {:.3}", so_far.perplexity)
            });
        })?;
        if rank.flags.json {
            return console::print_json(&result);
        }
        let Perplexity { perplexity, windows, scored_tokens, .. } = result;
        console::print(format_args!(
            "perplexity {perplexity:.4}, over {scored_tokens} tokens in {windows} window(s) of {context}\n"
        ))
    })
}
