//! Proves and times the GPU backends in one run of at most eight minutes.
//!
//! `cargo xtask gpu-kit` puts this program in a folder, as `run`, beside a `convoy`. Everything that
//! touches a GPU is a *step*: a process of its own with a time limit, whose result is on the disk
//! before the next begins. A *target* is one backend in one precision. A new kind of job gets a line
//! in `jobs.rs` or `llm_checks.rs`, and a new timing one in `timing.rs` or `llm_timing.rs`.

mod checks;
mod jobs;
mod journal;
mod layers;
mod llm_checks;
mod llm_timing;
mod made_up;
mod made_up_llama;
mod options;
mod summary;
mod targets;
mod timing;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::journal::Journal;
use self::llm_timing::LlmTimings;
pub use self::options::Options;
use self::options::Phase;
pub use self::summary::Summary;
use self::targets::Target;
use self::timing::Timings;

/// How much work suits the devices.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scale {
    Card,
    /// Lavapipe and the stand-in driver are ten thousand times slower.
    Software,
    /// Every kind of step, on next to nothing.
    Thin,
}

/// What every phase works with.
struct Kit<'a> {
    folder: &'a Path,
    /// For the made-up inputs and the jobs' outputs.
    scratch: &'a Path,
    options: &'a Options,
    journal: &'a Journal,
    targets: &'a [Target],
    scale: Scale,
    /// The made-up ResNet-50.
    resnet: PathBuf,
}

impl Kit<'_> {
    fn convoy(&self, arguments: &str) -> Command {
        convoy(self.folder, arguments)
    }

    fn convoy_on(&self, target: &Target, arguments: &str) -> Command {
        let mut command = self.convoy(arguments);
        target.apply_to(&mut command);
        command
    }

    /// Language models have no choice of precision.
    fn llm_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.precision == "f32")
    }

    fn llm_on(&self, target: &Target, arguments: &str) -> Command {
        let mut command = self.convoy(arguments);
        target.apply_backend_to(&mut command);
        command
    }
}

fn convoy(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(folder.join("convoy"));
    command.args(arguments.split_whitespace()).arg("--json");
    // Started by a launcher or in its shell, `convoy` would take itself for a rank.
    let is_launchers =
        |name: &str| ["OMPI_", "PMI", "SLURM_"].iter().any(|it| name.starts_with(it));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_launchers))
    {
        command.env_remove(name);
    }
    command
}

/// Runs the kit that lies in `folder`, and prints a line for each step. A step that fails is no
/// error: the summary tells of it.
pub fn run(folder: &Path, options: &Options) -> Result<Summary> {
    ensure!(folder.join("convoy").is_file(), "{} has no convoy", folder.display());
    options.check_paths()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let journal = Journal::create(&options.out, options.seconds)?;
    let targets = targets::find(folder, &options.backend, &journal)?;
    let scale = match targets.iter().any(|target| target.is_card) {
        _ if options.thin => Scale::Thin,
        true => Scale::Card,
        false => Scale::Software,
    };
    let resnet = scratch.path().join("resnet");
    made_up::save_resnet(&resnet, scale).context("cannot write the made-up model")?;
    let (journal, scratch) = (&journal, scratch.path());
    let kit = Kit { folder, scratch, options, journal, targets: &targets, scale, resnet };

    let (mut timings, mut llm_timings) = (Timings::default(), LlmTimings::default());
    let wants =
        |phase| !targets.is_empty() && (options.only.is_empty() || options.only.contains(&phase));
    // Each phase ends by its share of the time, so that a slow one leaves the later ones theirs.
    let later_rounds = if scale == Scale::Card { [Phase::Timing; 2].as_slice() } else { &[] };
    let first = [
        (Phase::Devices, 0.2),
        (Phase::Llm, 0.4),
        (Phase::Jobs, 0.48),
        (Phase::Tiles, 0.58),
        (Phase::Sanitizer, 0.68),
        (Phase::LlmTiming, 0.85),
        (Phase::Timing, 0.94),
        (Phase::Sweep, 1.0),
    ];
    let plan = first.into_iter().chain(later_rounds.iter().map(|&phase| (phase, 1.0)));
    for (phase, share) in plan.filter(|&(phase, _)| wants(phase)) {
        journal.begin(phase, if options.only.is_empty() { share } else { 1.0 });
        match phase {
            Phase::Devices => checks::devices(&kit, &mut timings)?,
            Phase::Llm => llm_checks::run(&kit)?,
            Phase::Jobs => jobs::run(&kit)?,
            Phase::Tiles => checks::tiles(&kit)?,
            Phase::Sanitizer => checks::sanitizer(&kit)?,
            Phase::LlmTiming => llm_timings = LlmTimings::measure(&kit)?,
            Phase::Timing => timings.add_round(&kit)?,
            Phase::Sweep => timings.sweep(&kit)?,
        }
    }
    let summary = Summary::new(&kit, &timings, &llm_timings);
    let path = options.out.join("summary.txt");
    fs::write(&path, &summary.text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(summary)
}
