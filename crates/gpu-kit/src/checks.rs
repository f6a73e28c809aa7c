//! The conformance cases: as a job would run them, on every tile, and under compute-sanitizer.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::journal::{Absent, Output, Step, Verdict};
use crate::timing::Timings;
use crate::{Kit, Scale};

/// A Vulkan check mostly waits for the driver's compiler, so this many run at once.
const VULKAN_LANES: usize = 4;

#[derive(Deserialize)]
struct Check {
    cases: usize,
    passed: usize,
    largest_error: f64,
    peak_gflops: Option<f64>,
    failures: Vec<String>,
}

/// One for each device and tile.
fn checks_in(output: &Output) -> Result<Vec<Check>> {
    let Some(report) = output.json_lines().pop() else {
        output.succeeded()?;
        bail!("it printed no report");
    };
    let devices = report["devices"].as_array().context("its report has no devices")?;
    Ok(devices
        .iter()
        .map(|device| Check::deserialize(&device["check"]))
        .collect::<Result<_, _>>()?)
}

pub fn judge(output: &Output) -> Result<String> {
    let checks = checks_in(output)?;
    let (cases, passed) = checks.iter().fold((0, 0), |(a, b), it| (a + it.cases, b + it.passed));
    if let Some(first) = checks.iter().flat_map(|check| &check.failures).next() {
        bail!("{passed} of {cases} cases passed; {first}");
    }
    output.succeeded()?;
    ensure!(cases > 0, "it ran no case");
    let error = checks.iter().map(|check| check.largest_error).fold(0.0, f64::max);
    Ok(format!("{passed} cases, within {error:.1e}"))
}

/// The flag that picks the cases for step number `turn`. In software, the tiles take turns on them.
fn part(scale: Scale, turn: usize, in_software: usize) -> String {
    let parts = match scale {
        Scale::Card => 1,
        Scale::Software => in_software,
        Scale::Thin => 21,
    };
    format!("--part {}/{parts}", turn % parts + 1)
}

/// The arguments that check the kernels of language models.
pub fn transformers(scale: Scale) -> String {
    format!("devices --check --transformers {}", part(scale, 0, 1))
}

/// Leaves each target's peak in `timings`.
pub fn devices(kit: &Kit, timings: &mut Timings) -> Result<()> {
    for target in kit.targets {
        let command = kit.convoy_on(target, &format!("devices --check {}", part(kit.scale, 0, 1)));
        kit.journal.run(target.step("conformance", command, 90), |output| {
            let peak = checks_in(output)?.first().and_then(|check| check.peak_gflops);
            timings.peaks.extend(peak.map(|peak| (target.name.clone(), peak)));
            judge(output)
        })?;
    }
    Ok(())
}

pub fn tiles(kit: &Kit) -> Result<()> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    for target in kit.targets {
        let is_vulkan = target.backend == "vulkan";
        let mut steps = Vec::new();
        for (turn, tile) in target.device.tiles.iter().enumerate() {
            let mut add = |name: String, flags: String| {
                let command =
                    kit.convoy_on(target, &format!("devices --check --tile {tile} {flags}"));
                steps.push(target.step(name, command, 60));
            };
            let direct = if is_vulkan { "--algorithm direct" } else { "" };
            add(format!("tile {tile}"), format!("{direct} {}", part(kit.scale, turn, 2)));
            if is_vulkan {
                // The suite's second shape is one that Winograd's method applies to.
                add(
                    format!("tile {tile} under Winograd"),
                    format!("--algorithm winograd {}", part(kit.scale, 1, 1)),
                );
            }
        }
        // A card in exclusive mode takes only one CUDA process.
        run_at_once(kit, steps, if is_vulkan { cores.min(VULKAN_LANES) } else { 1 })?;
    }
    Ok(())
}

fn run_at_once(kit: &Kit, steps: Vec<Step>, lanes: usize) -> Result<()> {
    let steps = Mutex::new(steps.into_iter());
    let next = || steps.lock().ok()?.next();
    let work =
        || std::iter::from_fn(next).try_for_each(|step| kit.journal.run(step, judge).map(drop));
    thread::scope(|scope| {
        let lanes = Vec::from_iter((0..lanes).map(|_| scope.spawn(work)));
        lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane does not panic"))
    })
}

pub fn sanitizer(kit: &Kit) -> Result<()> {
    let usual = || {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/local/cuda/bin")]);
        folders.map(|folder| folder.join("compute-sanitizer")).find(|program| program.is_file())
    };
    let program =
        kit.options.sanitizer.clone().or_else(usual).unwrap_or("compute-sanitizer".into());
    // The stand-in has no kernels for the real one to watch.
    let is_watchable = |is_card| is_card || kit.options.sanitizer.is_some();
    // Racecheck is far slower than a plain run. Its part has a 3×3 layer of several tiles, and the
    // average pooling, whose kernels are those that use shared memory.
    for (tool, part) in [("memcheck", "1/1"), ("racecheck", "2/20")] {
        for target in
            kit.targets.iter().filter(|it| it.backend == "cuda" && is_watchable(it.is_card))
        {
            let part = if kit.scale == Scale::Card { part } else { "8/21" };
            let check = kit.convoy_on(target, &format!("devices --check --tile all --part {part}"));
            let step = target.step(tool, under(&program, tool, &check), 60);
            if kit.journal.run(step, judge_sanitizer)? == Verdict::Absent {
                return Ok(());
            }
        }
    }
    for tool in ["memcheck", "racecheck"] {
        for target in
            kit.llm_targets().filter(|it| it.backend == "cuda" && is_watchable(it.is_card))
        {
            let check = under(&program, tool, &kit.llm_on(target, &transformers(kit.scale)));
            kit.journal
                .run(target.step(format!("{tool}, transformers"), check, 60), judge_sanitizer)?;
        }
    }
    Ok(())
}

fn under(sanitizer: &Path, tool: &str, inner: &Command) -> Command {
    let mut command = Command::new(sanitizer);
    command.args(["--tool", tool, "--error-exitcode", "99", "--print-limit", "20"]);
    command.arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// Its own lines begin with a row of `=`, on standard output.
fn judge_sanitizer(output: &Output) -> Result<String> {
    let own = output.stdout.lines().filter_map(|line| line.strip_prefix("========= "));
    let own = Vec::from_iter(own.filter(|line| *line != "COMPUTE-SANITIZER"));
    if let Some(refusal) = own.iter().find(|line| line.contains("Device not supported")) {
        return Err(Absent(format!("compute-sanitizer: {refusal}")).into());
    }
    let summary = own.iter().rfind(|line| line.contains("SUMMARY"));
    let Some(summary) = summary else {
        output.succeeded().with_context(|| own.join(" "))?;
        bail!("compute-sanitizer printed no summary");
    };
    ensure!(summary.contains("SUMMARY: 0 "), "{summary}; the first is: {}", own[0]);
    Ok(format!("{summary}; {}", judge(output)?))
}
