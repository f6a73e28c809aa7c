//! One answer on two ranks, in each layout, beside one rank.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::llm::{GENERATION, Lengths, PROMPT, bench_llm};
use super::{Reports, THREADS, take_turns};
use crate::process::mpirun;
use crate::{build, llama_cpp};

const ROUNDS: usize = 5;
const WITH_PREFILL: Lengths = ["256", "32", "0"];
const DECODE_ALONE: Lengths = ["0", "32", "0"];
/// In microseconds.
const ADDED_LATENCIES: [&str; 3] = ["50", "200", "1000"];

pub fn on_one_host() -> Result<()> {
    let (convoy, model) = (build()?, llama_cpp::large_model("Q4_K_M")?);
    let job = |ranks, size| in_groups(mpirun(ranks), [&convoy, &model], WITH_PREFILL, size);
    let threaded = bench_llm(Command::new(&convoy), &model, THREADS, WITH_PREFILL);
    let [one, threaded, pipeline, shared] =
        take_turns(ROUNDS, [job(1, "1"), threaded, job(2, "1"), job(2, "2")])?;
    print_table(&[
        ("1 rank", &one),
        ("1 rank of 2 threads", &threaded),
        ("pipeline of 2", &pipeline),
        ("group of 2", &shared),
    ])
}

/// `launcher` starts a rank on each of so many hosts.
pub fn on_hosts(convoy: &Path, launcher: impl Fn(usize) -> Command) -> Result<()> {
    let model = llama_cpp::large_model("Q4_K_M")?;
    let job = |hosts, lengths, size| in_groups(launcher(hosts), [convoy, &model], lengths, size);
    let jobs = [(1, "1"), (2, "1"), (2, "2")].map(|(hosts, size)| job(hosts, WITH_PREFILL, size));
    let [one, pipeline, shared] = take_turns(ROUNDS, jobs)?;
    print_table(&[("1 host", &one), ("pipeline of 2", &pipeline), ("group of 2", &shared)])?;

    println!(
        "{:<16}{:>10}{:>10}{:>10}{:>10}",
        "decode, added µs", "pipeline", "group", "auto", "its size"
    );
    for latency in ADDED_LATENCIES {
        let jobs = ["1", "2", "auto"].map(|size| {
            let mut command = job(2, DECODE_ALONE, size);
            command.args(["--add-latency", latency]);
            command
        });
        let reports = take_turns(ROUNDS, jobs)?;
        print!("{latency:<16}");
        reports
            .iter()
            .try_for_each(|it| it.median(GENERATION).map(|rate| print!("{rate:>10.1}")))?;
        println!("{:>10}", reports[2].median("/tensor_parallel")?);
    }
    Ok(())
}

fn in_groups(
    mut launcher: Command,
    [convoy, model]: [&Path; 2],
    lengths: Lengths,
    size: &str,
) -> Command {
    launcher.arg(convoy);
    let mut command = bench_llm(launcher, model, "1", lengths);
    command.args(["--tensor-parallel", size]);
    command
}

/// Each figure with its ratio to the first row's.
fn print_table(rows: &[(&str, &Reports)]) -> Result<()> {
    let figures = |reports: &Reports| {
        let peaks = [0, 1].map(|rank| reports.median(&format!("/peak_memory_bytes/{rank}")));
        let peak = peaks.into_iter().flatten().fold(0.0, f64::max);
        anyhow::Ok([reports.median(PROMPT)?, reports.median(GENERATION)?, peak / 1e6])
    };
    println!("{:<24}{:>16}{:>16}{:>16}", "tokens a second", "prefill", "decode", "peak MB");
    for (name, reports) in rows {
        let pairs = figures(reports)?.into_iter().zip(figures(rows[0].1)?);
        let cells = pairs.map(|(own, first)| format!("{own:>9.1}{:>6.2}×", own / first));
        println!("{name:<24}{}", String::from_iter(cells));
    }
    Ok(())
}
