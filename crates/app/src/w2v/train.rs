//! `convoy w2v train`.

use anyhow::{Result, anyhow};
use indicatif::{HumanBytes, HumanCount};
use w2v_pipeline::{Error, Event, Format, Layout, Plan, Role, Summary, Trained};

use super::progress::{rate, show};
use crate::cli::TrainArgs;
use crate::console;
use crate::launch::RankContext;
use crate::output::Output;
use crate::progress::Meter;

pub fn train(args: &TrainArgs, rank: &RankContext) -> Result<()> {
    let output = rank.is_root().then(|| Output::check(&args.output, &args.files)).transpose()?;
    let (options, mut pool) = (args.options(), rank.pool()?);
    let mut meter = Meter::new(rank.flags.quiet);
    let trained =
        w2v_pipeline::train(rank.comm, &mut pool, &args.files, &options, |event| match event {
            Event::Planned(plan) => announce(plan, options.layout, args, rank),
            Event::Round(progress) => show(&mut meter, progress),
            _ => {}
        });
    drop(meter);
    let (Some(Trained { vectors, summary, .. }), Some(output)) =
        (trained.map_err(name_the_flag)?, output)
    else {
        return Ok(());
    };
    output.write(|file| vectors.write(file, Format::for_path(&args.output), &mut pool))?;
    if summary.windows == 0 {
        rank.note(
            "warning: no line kept two words, so the vectors are untrained; \
             see --min-count and --sample",
        );
    }
    if rank.flags.json {
        return console::print_json(&summary);
    }
    print(&summary, options.target_loss)?;
    let (words, dim) = (HumanCount(summary.vocabulary as u64), vectors.dim());
    console::print(format_args!("vectors   {words} × {dim}, in {}\n", args.output.display()))
}

fn name_the_flag(error: Error) -> anyhow::Error {
    match error {
        Error::EmptyVocabulary { .. } => anyhow!("{error}; lower --min-count"),
        Error::Diverged { .. } => anyhow!("{error}; lower --lr"),
        Error::OutOfMemory { .. } => anyhow!("{error}; lower --dim, or raise --min-count"),
        Error::TooFewRanks { .. } => anyhow!("--layout: {error}"),
        error => error.into(),
    }
}

fn announce(plan: &Plan, layout: Layout, args: &TrainArgs, rank: &RankContext) {
    for (number, role) in plan.roles().iter().enumerate().filter(|_| layout == Layout::Staged) {
        let of = |name, file: usize| format!("{name} of {}", args.files[file].display());
        let role = match *role {
            Role::Tokenizer(file) => of("tokenizer", file),
            Role::Filterer(file) => of("filterer", file),
            Role::Batcher(file) => of("batcher", file),
            Role::Learner(file) => of("learner", file),
            _ => "dispatcher".to_owned(),
        };
        rank.note(format_args!("rank {number}: {role}"));
    }
    rank.note(format_args!(
        "{} words, {} in the vocabulary; {} of {} learner(s) train {} batch(es) in a round",
        HumanCount(plan.corpus_words),
        HumanCount(plan.vocabulary as u64),
        plan.trainers,
        plan.learners,
        plan.round_batches,
    ));
    if plan.words_not_utf8 > 0 {
        let words = HumanCount(plan.words_not_utf8);
        rank.note(format_args!(
            "warning: {words} word(s) are not UTF-8, and are read as Windows-1252"
        ));
    }
    if !plan.validation_is_held_out && plan.validation_windows > 0 {
        rank.note(
            "note: the text is too short to hold any out, so the loss is that of trained words",
        );
    }
}

fn print(summary: &Summary, target: Option<f64>) -> Result<()> {
    let Summary { rounds, seconds, words, words_per_s, .. } = *summary;
    let mut text = format!(
        "rounds    {rounds} in {seconds:.2} s\nwords     {}, {}\n",
        HumanCount(words),
        rate(words_per_s),
    );
    if let Summary {
        first_loss: Some(first),
        best_loss: Some(best),
        validation_loss: Some(last),
        loss_gain_per_round: Some(a_round),
        loss_gain_per_s: Some(a_second),
        ..
    } = *summary
    {
        text += &format!("loss      first {first:.4}, best {best:.4}, last {last:.4}\n");
        text += &format!("gained    {a_round:.3e} a round, {a_second:.3e} a second\n");
    }
    if let Some(target) = target {
        let outcome = if summary.reached_target { "reached" } else { "not reached" };
        text += &format!("target    {target}, {outcome}\n");
    }
    if summary.learners > 1 {
        text += &format!("merging   {} sent\n", HumanBytes(summary.merge_bytes));
    }
    console::print(text)
}
