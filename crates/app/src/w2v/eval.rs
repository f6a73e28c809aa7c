//! `convoy w2v eval`.

use std::borrow::Cow;

use anyhow::Result;
use serde::Serialize;
use word_vectors::{AnalogyScore, Evaluator, PairScore, Score, TestSet, Vectors};

use crate::cli::EvalArgs;
use crate::console;
use crate::launch::RankContext;

#[derive(Serialize)]
struct Row<'a> {
    path: Cow<'a, str>,
    #[serde(flatten)]
    score: Score,
    skipped_lines: usize,
}

/// Rank 0 does it all: it takes seconds.
pub fn eval(args: &EvalArgs, rank: &RankContext) -> Result<()> {
    let mut pool = rank.pool()?;
    if !rank.is_root() {
        return Ok(());
    }
    let sets = args.files.iter().map(|path| TestSet::read(path)).collect::<Result<Vec<_>, _>>()?;
    let vectors = Vectors::read(&args.vectors, args.restrict_vocab.get())?;
    let evaluator = Evaluator::new(&vectors);
    for (path, set) in args.files.iter().zip(&sets) {
        let (path, skipped_lines) = (path.to_string_lossy(), set.skipped_lines().len());
        if let Some(first) = set.skipped_lines().first() {
            rank.warn(format_args!(
                "{path}: skipped {skipped_lines} line(s) of another form, from line {first}"
            ));
        }
        let row = Row { path, score: evaluator.score(set, &mut pool)?, skipped_lines };
        if let Score::Analogies(AnalogyScore { scored: 0, .. })
        | Score::Pairs(PairScore { scored: 0, .. }) = row.score
        {
            rank.warn(format_args!(
                "{}: every item has an unknown word, so nothing is scored",
                row.path
            ));
        }
        match &row.score {
            Score::Analogies(score) if !rank.flags.json => print_analogies(&row.path, score)?,
            Score::Pairs(score) if !rank.flags.json => print_pairs(&row.path, score)?,
            _ => console::print_json(&row)?,
        }
    }
    Ok(())
}

fn print_analogies(path: &str, score: &AnalogyScore) -> Result<()> {
    let AnalogyScore { accuracy, correct, scored, unknown, .. } = *score;
    let mut text = format!(
        "{path}: accuracy {}, {correct} of {scored}; {unknown} more have unknown words\n",
        figure(accuracy)
    );
    for section in score.sections.iter().filter(|section| !section.name.is_empty()) {
        let (name, correct, scored) = (&section.name, section.correct, section.scored);
        let accuracy = figure((scored > 0).then(|| correct as f64 / scored as f64));
        text += &format!("  {name:<30} {accuracy:>6} {correct:>6} of {scored}\n");
    }
    console::print(text)
}

fn print_pairs(path: &str, score: &PairScore) -> Result<()> {
    let PairScore { spearman, pearson, scored, unknown, .. } = *score;
    console::print(format_args!(
        "{path}: Spearman {}, Pearson {}, on {scored} pairs; {unknown} more have unknown words\n",
        figure(spearman),
        figure(pearson),
    ))
}

fn figure(value: Option<f64>) -> String {
    value.map_or("none".to_owned(), |value| format!("{value:.4}"))
}
