//! `convoy generate --prompts`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use api::{Batch, JournalError, Service, Settings, Tally};
use clap::ValueEnum;
use llm::{Checkpoint, Prompts};
use serde_json::json;

use super::{Purpose, generate, load, open, plan, usual_sequences};
use crate::cli::{GenerateArgs, KvCache};
use crate::console;
use crate::launch::{Incomplete, RankContext};
use crate::output::{JournalPlace, Output, Results};

/// Only rank 0 has the `settings`.
pub fn answer_all(
    path: &Path,
    settings: Option<Settings>,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<()> {
    let output =
        args.output.as_deref().filter(|_| rank.is_root()).map(Output::check).transpose()?;
    let journal =
        if rank.is_root() { JournalPlace::beside(output.as_ref(), args.resume)? } else { None };
    let prompts = rank.is_root().then(|| Prompts::open(path)).transpose()?;
    let models = open(&args.model, Purpose::Generating, rank)?;
    let plan = plan(&models, &args.model, args.sequences.unwrap_or(usual_sequences(rank)), rank)?;
    let mut job = None;
    if let Some((settings, prompts)) = settings.zip(prompts) {
        let service = generate::service(&models.target, &plan, settings, args, rank)?;
        let mut batch = Batch::new(prompts, rank.flags.json);
        if let Some(place) = &journal {
            batch = with_journal(batch, place, &service, &models.target, args, rank)?;
        }
        job = Some((service, batch));
    }
    load(plan, rank, |session| {
        let (service, mut batch) = job.expect("rank 0 has read the prompts");
        let mut progress = Progress::new(args, rank);
        let outcome = Results::during(output.as_ref(), |results| {
            batch.run(session, &service, |row| results.print(row), |tally| progress.note(tally))
        });
        match (outcome, &output) {
            (Err(error), Some(output)) if error.is::<JournalError>() => {
                Err(error.context(output.cannot_write()))
            }
            (outcome, _) => outcome,
        }?;
        let tally = batch.finish()?;
        progress.show(tally);
        ensure!(
            tally.failed == 0,
            Incomplete(format!("{} of {} line(s) failed", tally.failed, tally.lines))
        );
        Ok(())
    })
}

fn with_journal(
    batch: Batch,
    place: &JournalPlace,
    service: &Service,
    checkpoint: &Checkpoint,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<Batch> {
    let quantize =
        args.model.quantize.and_then(|it| Some(it.to_possible_value()?.get_name().to_owned()));
    let mut further = json!({
        "quantize": quantize, "template_var": args.model.template_var,
        "literal_text": args.model.literal_text, "json": rank.flags.json,
    });
    // Journals without it have the default.
    if args.model.kv_cache == KvCache::Q8_0 {
        further["kv_cache"] = "q8_0".into();
    }
    let files = [checkpoint.files(), service.tokenizer().files().into()].concat();
    let journal = place.open(&files, Batch::settings(service, further), "answer", rank)?;
    batch.with_journal::<anyhow::Error>(journal).context(place.flag())
}

struct Progress<'a> {
    rank: &'a RankContext<'a>,
    start: Instant,
    last_shown: Instant,
    /// Whether the output's name promises JSON, until a row breaks that promise.
    is_named_as_json: bool,
}

impl<'a> Progress<'a> {
    fn new(args: &GenerateArgs, rank: &'a RankContext) -> Self {
        let extension = args
            .output
            .as_deref()
            .and_then(Path::extension)
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_named_as_json = ["jsonl", "ndjson", "json"].iter().any(|known| extension == *known);
        Self { rank, start: Instant::now(), last_shown: Instant::now(), is_named_as_json }
    }

    fn note(&mut self, tally: Tally) {
        if tally.in_text > 0 && std::mem::take(&mut self.is_named_as_json) {
            self.rank
                .warn("--output gets plain text, whatever its name; add --json for JSON Lines");
        }
        if self.last_shown.elapsed() >= 5 * console::LINE_INTERVAL {
            self.show(tally);
        }
    }

    fn show(&mut self, Tally { lines, prompt_tokens, new_tokens, .. }: Tally) {
        let seconds = self.start.elapsed().as_secs_f64();
        self.rank.note(format_args!("[{lines} line(s), {prompt_tokens} prompt tokens and {new_tokens} new in {seconds:.2} s]"));
        self.last_shown = Instant::now();
    }
}
