//! `convoy generate`, and its answer to one prompt.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use api::{Service, Settings};
use llm::{Checkpoint, Plan};

use super::{Purpose, batch, load, name_the_flag, open, options, plan, setup, sum_up};
use crate::cli::GenerateArgs;
use crate::console;
use crate::launch::RankContext;

/// As for a line of `--prompts`.
const LONGEST_FILE: u64 = 1 << 24;

pub fn generate(args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    let settings = rank.is_root().then(|| settings(args, rank)).transpose()?;
    match &args.prompts {
        Some(path) => batch::answer_all(path, settings, args, rank),
        None => answer_one(settings, args, rank),
    }
}

fn answer_one(settings: Option<Settings>, args: &GenerateArgs, rank: &RankContext) -> Result<()> {
    let from_file =
        args.prompt_file.as_deref().filter(|_| rank.is_root()).map(read_prompt).transpose()?;
    let models = open(&args.model, Purpose::Generating, rank)?;
    let plan = plan(&models, &args.model, 1, rank)?;
    let mut asked = None;
    if let Some((settings, prompt)) = settings.zip(from_file.or(args.prompt.clone())) {
        let service = service(&models.target, &plan, settings, args, rank)?;
        let job = service.accept_prompt(prompt, !rank.flags.json)?;
        plan.check_prompt(job.requests[0].prompt()).map_err(name_the_flag)?;
        asked = Some((service, job));
    }
    load(plan, rank, |session| {
        let ((service, job), start) =
            (asked.expect("rank 0 has encoded the prompt"), Instant::now());
        let answer = job.run(session, &service, |frame| console::print(frame.data))?;
        if rank.flags.json {
            return console::print_json(&answer.whole());
        }
        answer.completions().try_for_each(|completion| sum_up(completion, start, rank))
    })
}

fn settings(args: &GenerateArgs, rank: &RankContext) -> Result<Settings> {
    let mut settings = Settings::default();
    settings.name = setup::model_name(&args.model);
    settings.options = options(&args.sampling)?;
    (settings.system, settings.raw) = (args.system.clone(), args.raw);
    (settings.stop, settings.logprobs) = (args.stop.clone(), args.logprobs.map(Into::into));
    if args.logprobs.is_some() && !rank.flags.json {
        rank.warn("--logprobs shows only with --json");
    }
    if let Some(path) = &args.json_schema {
        let schema = serde_json::from_str::<serde_json::Map<_, _>>(&read(path)?);
        settings.schema =
            Some(schema.with_context(|| format!("{} is no JSON schema", path.display()))?.into());
    }
    Ok(settings)
}

/// Only rank 0 has one.
pub(super) fn service(
    checkpoint: &Checkpoint,
    plan: &Plan,
    settings: Settings,
    args: &GenerateArgs,
    rank: &RankContext,
) -> Result<Service> {
    let tokenizer = super::tokenizer(checkpoint, plan, &args.model, rank)?;
    setup::note_where_instructions_go(&tokenizer, args.system.as_deref(), rank);
    if args.raw {
        setup::warn_of_unused_template(&args.model, rank);
    }
    if !args.raw && !tokenizer.has_chat_template() && args.system.is_none() {
        rank.note("note: the model has no chat template, so it continues the prompt as with --raw");
    }
    let service = Service::new(tokenizer, plan.context(), settings, |it| console::warn(it));
    if let Some(path) = &args.json_schema {
        service.check_schema().map_err(|refusal| anyhow!("{}: {refusal}", path.display()))?;
    }
    Ok(service)
}

/// The end of a file's last line is no part of its text.
fn read_prompt(path: &Path) -> Result<String> {
    let text = read(path)?.replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

fn read(path: &Path) -> Result<String> {
    if path == "-" {
        return text::read_all(io::stdin(), LONGEST_FILE).context("standard input");
    }
    File::open(path)
        .and_then(|file| text::read_all(file, LONGEST_FILE))
        .with_context(|| path.display().to_string())
}
