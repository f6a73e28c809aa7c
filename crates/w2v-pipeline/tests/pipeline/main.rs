//! Whole runs, on the thread transport with unbuffered sends, which also detects a deadlock.

mod checkpoints;
mod dashboard;
mod ending;
mod files;
mod init;
mod learning;
mod phrases;
mod reading;
mod scoring;
mod subwords;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use comm::threads::Job;
use convoy_w2v_pipeline::{Event, Layout, Options, Plan, Progress, Trained, Vectors, train};
use sched::Pool;
use tempfile::TempDir;

struct Files {
    paths: Vec<PathBuf>,
    _folder: TempDir,
}

fn files(contents: &[impl AsRef<[u8]>]) -> Files {
    let folder = TempDir::new().unwrap();
    let paths =
        Vec::from_iter((0..contents.len()).map(|at| folder.path().join(format!("{at}.txt"))));
    paths.iter().zip(contents).for_each(|(path, text)| std::fs::write(path, text).unwrap());
    Files { paths, _folder: folder }
}

fn pool(threads: usize) -> Pool {
    Pool::new(NonZeroUsize::new(threads).unwrap()).unwrap()
}

/// Quick, and with no word dropped.
fn options(layout: Layout) -> Options {
    let mut options = Options::default();
    options.dim = 16.try_into().unwrap();
    options.epochs = 2.try_into().unwrap();
    options.batch_size = 200.try_into().unwrap();
    (options.min_count, options.sample, options.layout) = (1, 0.0, layout);
    options
}

struct Run {
    plan: Plan,
    rounds: Vec<Progress>,
    trained: Trained,
}

fn try_run(
    ranks: usize,
    threads: usize,
    paths: &[impl AsRef<Path> + Sync],
    options: &Options,
) -> Result<Run, String> {
    let results = Job::new(ranks.try_into().unwrap()).unbuffered().run(|comm| {
        let (mut plan, mut rounds) = (None, Vec::new());
        let trained = train(comm, &mut pool(threads), paths, options, |event| match event {
            Event::Planned(planned) => plan = Some(planned.clone()),
            Event::Round(progress) => rounds.push(progress.clone()),
            _ => {}
        });
        trained.map(|trained| Some(Run { plan: plan?, rounds, trained: trained? }))
    });
    let mut results = results.map_err(|failure| failure.cause)?.into_iter();
    let first = results.next().flatten().expect("rank 0 gets the result");
    assert!(results.all(|result| result.is_none()));
    Ok(first)
}

fn run(ranks: usize, files: &Files, options: &Options) -> Run {
    try_run(ranks, 1, &files.paths, options).unwrap()
}

fn topic_accuracy(vectors: &Vectors) -> f64 {
    let words = vectors.words().iter().enumerate();
    let words = Vec::from_iter(words.map(|(at, word)| (word.as_str(), vectors.vector(at))));
    test_support::made_up_text::topic_accuracy(&words)
}
