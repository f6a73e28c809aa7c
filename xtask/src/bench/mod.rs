//! Convoy beside its peers. They take turns, so that a noisy machine slows both alike.

mod classify;
mod comm;
mod conv;
mod cuda;
#[path = "../../../crates/gpu-kit/src/layers.rs"]
mod layers;
mod limits;
mod llm;
mod llm_edges;
pub mod one_answer;
mod serve;
mod speculation;
mod vulkan;
mod w2v;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::Run;
use crate::python::python;
use crate::{build, target};

type Job = fn() -> Result<()>;

pub const JOBS: &[(&str, Job)] = &[
    ("sched", sched),
    ("comm", comm::run),
    ("llm", llm::run),
    ("long-context", llm_edges::long_contexts),
    ("start-up", llm_edges::start_up),
    ("families", llm::families),
    ("one-answer", one_answer::on_one_host),
    ("draft", speculation::run),
    ("serve", serve::run),
    ("llm-vulkan", llm::on_vulkan),
    ("w2v", w2v::run),
    ("w2v-ranks", w2v::on_many_ranks),
    ("subwords", w2v::with_subwords),
    ("conv", conv::run),
    ("classify", classify::run),
    ("vulkan", vulkan::run),
    ("cuda", cuda::run),
];

const THREADS: &str = "2";

/// Its peer is rayon, which the command runs itself.
fn sched() -> Result<()> {
    Command::new(build()?).args(["bench", "sched", "--threads", THREADS]).run()
}

/// Where peers are built, and kept for the next run.
pub fn peers_folder() -> Result<PathBuf> {
    let folder = target()?.join("peers");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The same command, which prints only its `seconds` and its largest process's `megabytes`.
fn measured(command: &Command) -> Result<Command> {
    let mut measure = python()?;
    measure.arg("xtask/peers/measure.py").arg(command.get_program()).args(command.get_args());
    Ok(measure)
}

/// What one program printed in each round.
struct Reports(Vec<Value>);

/// Runs each command once in every round. Each prints JSON.
fn take_turns<const N: usize>(rounds: usize, mut commands: [Command; N]) -> Result<[Reports; N]> {
    let mut reports = [(); N].map(|()| Reports(Vec::new()));
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for (command, reports) in commands.iter_mut().zip(&mut reports) {
            reports.0.push(command.json()?);
        }
    }
    Ok(reports)
}

impl Reports {
    /// Of the number at a JSON pointer, over an odd number of rounds.
    fn median(&self, pointer: &str) -> Result<f64> {
        self.each(pointer).map(median)
    }

    fn each(&self, pointer: &str) -> Result<Vec<f64>> {
        let number = |report: &Value| {
            report
                .pointer(pointer)
                .and_then(Value::as_f64)
                .with_context(|| format!("no {pointer} in {report}"))
        };
        self.0.iter().map(number).collect()
    }
}

pub fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}
