//! `convoy w2v train`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanBytes, HumanCount};
use w2v_pipeline::{
    Caveat, CaveatKind, Checkpoint, Error, Event, Layout, Observer, Options, Origin, Plan, Role,
    RoundEnd, Summary, Trained, train_with,
};
use walk::Walker;

use super::progress::{rate, show};
use super::saving::Saver;
use super::vector_file::{VectorFile, words_path};
use crate::cli::TrainArgs;
use crate::console;
use crate::launch::RankContext;
use crate::output::Output;
use crate::progress::Meter;

pub fn train(args: &TrainArgs, rank: &RankContext) -> Result<()> {
    let saver = Saver::new(args, rank)?;
    let words = words_path(args);
    let (init, inherited) = super::init::read(args, rank)?;
    let options = args.options(inherited);
    let outputs =
        rank.is_root().then(|| check_outputs(args, &options, words.as_ref(), rank)).transpose()?;
    let mut origin = Origin::default();
    (origin.init, origin.checkpoint) = (init, saver.as_ref().map_or(Ok(None), Saver::resume)?);
    let mut pool = rank.pool()?;
    let mut watcher =
        Watcher { args, rank, options: &options, meter: Meter::new(rank.flags.quiet), saver };
    let trained = train_with(origin, rank.comm, &mut pool, &args.files, &options, &mut watcher);
    drop(watcher);
    let (Some(trained), Some((output, [report, counts]))) =
        (trained.map_err(|error| name_the_flag(error, args))?, outputs)
    else {
        return Ok(());
    };
    output.write(&trained, &mut pool)?;
    report.iter().try_for_each(|report| {
        report.write(|file| file.write_all(trained.page.html().as_bytes()))
    })?;
    counts.iter().try_for_each(|counts| counts.write(|file| trained.write_counts(file)))?;
    let Trained { vectors, summary, .. } = trained;
    if summary.windows == 0 {
        rank.warn(
            "no line kept two words, so the vectors are untrained; \
             see --min-count and --sample",
        );
    }
    if rank.flags.json {
        return console::print_json(&summary);
    }
    print(&summary, options.target_loss)?;
    let (words, dim) = (HumanCount(summary.vocabulary as u64), vectors.dim());
    let list = words_path(args)
        .map_or(String::new(), |path| format!("; the words are in {}", path.display()));
    console::print(format_args!("vectors   {words} × {dim}, in {}{list}\n", args.output.display()))
}

/// For the vectors, and for any report and counts.
fn check_outputs<'a>(
    args: &'a TrainArgs,
    options: &Options,
    words: Option<&'a PathBuf>,
    rank: &RankContext,
) -> Result<(VectorFile<'a>, [Option<Output<'a>>; 2])> {
    // A link in a folder may lead anywhere.
    let (mut walker, folders) = (Walker::default(), args.files.iter().filter(|path| path.is_dir()));
    rank.will_read(folders.flat_map(|folder| walker.files_in(folder)).map(|(path, _)| path))?;
    let mut earlier = Vec::new();
    let mut check = |path: &'a PathBuf| {
        let output = Output::check(path)?;
        ensure!(
            !args.files.iter().any(|file| output.is_within(file)),
            "{}: it is in an input folder, and would be read as text",
            output.cannot_write()
        );
        let output = output.apart_from(earlier.iter().copied());
        earlier.push(path);
        output
    };
    args.checkpoint.as_ref().map(&mut check).transpose()?;
    let vectors = VectorFile::new(
        check(&args.output)?,
        words.map(&mut check).transpose()?,
        (args, options.subwords.is_some()),
        rank,
    )?;
    Ok((
        vectors,
        [
            args.report.as_ref().map(&mut check).transpose()?,
            args.save_vocab.as_ref().map(check).transpose()?,
        ],
    ))
}

struct Watcher<'a> {
    args: &'a TrainArgs,
    rank: &'a RankContext<'a>,
    options: &'a Options,
    meter: Meter,
    saver: Option<Saver<'a>>,
}

impl Observer for Watcher<'_> {
    fn on_event(&mut self, event: Event) {
        match event {
            Event::Caveat(caveat) => self.rank.warn(explain(caveat)),
            Event::Planned(plan) => announce(plan, self.options, self.args, self.rank),
            Event::Round(progress) => show(&mut self.meter, progress),
            // Even a quiet run says so, because the port may not be known otherwise.
            Event::Serving { rank, port } => {
                console::log(format_args!(
                    "dashboard: http://127.0.0.1:{port}/ on the host of {rank}\n"
                ));
            }
            _ => {}
        }
    }

    fn saves_checkpoints(&self) -> bool {
        self.saver.is_some()
    }

    fn wants_checkpoint(&mut self, may_be_last: bool) -> bool {
        self.saver.as_ref().is_some_and(|saver| may_be_last || saver.is_due())
    }

    fn save(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.meter.aside(|| self.saver.as_mut().map_or(Ok(()), |saver| saver.save(checkpoint)))
    }
}

fn name_the_flag(error: Error, args: &TrainArgs) -> anyhow::Error {
    match error {
        Error::CannotResume(_) => {
            anyhow!(
                "cannot resume from {}: {error}",
                args.checkpoint.clone().unwrap_or_default().display()
            )
        }
        Error::CannotInit(_) => anyhow!(
            "cannot start from {}: {error}",
            args.init.clone().unwrap_or_default().display()
        ),
        Error::Dashboard { .. } => anyhow!("--dashboard: {error}"),
        Error::VocabularyTooLarge => anyhow!("{error}; raise --min-count"),
        Error::EmptyVocabulary { .. } => anyhow!("{error}; lower --min-count"),
        Error::Diverged { .. } => anyhow!("{error}; lower --lr"),
        Error::OutOfMemory { .. } => anyhow!("{error}; lower --dim, or raise --min-count"),
        Error::DoesNotFit { .. } => {
            anyhow!("{error}; lower --dim, raise --min-count, or run fewer ranks on a host")
        }
        Error::TooFewRanks { .. } => anyhow!("--layout: {error}"),
        error => error.into(),
    }
}

fn explain(caveat: &Caveat) -> String {
    let paths = console::some_paths(&caveat.path, caveat.count);
    match caveat.kind {
        CaveatKind::Binary => format!("skipped as binary: {paths}"),
        CaveatKind::Hidden => format!("skipped as hidden: {paths}"),
        CaveatKind::Repeated => {
            format!("skipped as a folder that is listed by another path: {paths}")
        }
        CaveatKind::Table => format!(
            "{paths}: this looks like a table, and all its columns are read as prose; --text-field NAME picks one"
        ),
        CaveatKind::Json => format!(
            "{paths}: this looks like JSON, and its keys and escapes are read as prose; --text-field NAME picks a field"
        ),
        CaveatKind::SpacedWords => format!(
            "{paths}: its words have spaces between them, but will fall into single characters; --tokenizer whitespace keeps them"
        ),
        other => format!("{paths}: {other:?}"),
    }
}

fn announce(plan: &Plan, options: &Options, args: &TrainArgs, rank: &RankContext) {
    for (number, role) in
        plan.roles().iter().enumerate().filter(|_| options.layout == Layout::Staged)
    {
        let of = |name, file: usize| format!("{name} of {}", args.files[file].display());
        let role = match *role {
            Role::Tokenizer(file) => of("tokenizer", file),
            Role::Filterer(file) => of("filterer", file),
            Role::Batcher(file) => of("batcher", file),
            Role::Learner(file) => of("learner", file),
            Role::Visualizer => "visualizer".to_owned(),
            _ => "dispatcher".to_owned(),
        };
        rank.note(format_args!("rank {number}: {role}"));
    }
    rank.note(format_args!(
        "{} words, {} in the vocabulary; {} of {} learner(s) train {} batch(es) in a round{}",
        HumanCount(plan.corpus_words),
        HumanCount(plan.vocabulary as u64),
        plan.trainers,
        plan.learners,
        plan.round_batches,
        if plan.round_end == RoundEnd::Time { " on average, each at its own pace" } else { "" },
    ));
    for (applies, count, what) in [
        (args.init.is_some(), plan.vocabulary - plan.earlier_words, "word(s) are new"),
        (options.phrases.is_some(), plan.phrases, "pair(s) of words are joined"),
        (options.subwords.is_some(), plan.ngrams, "bucket(s) of n-grams are in use"),
    ] {
        applies.then(|| rank.note(format_args!("{} {what}", HumanCount(count as u64))));
    }
    if plan.words_not_utf8 > 0 {
        let words = HumanCount(plan.words_not_utf8);
        rank.warn(format_args!("{words} word(s) are not UTF-8, and are read as Windows-1252"));
    }
    if plan.skipped_lines > 0 {
        let lines = HumanCount(plan.skipped_lines);
        rank.warn(format_args!(
            "{lines} line(s) are damaged or have no text in --text-field, and are skipped"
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
