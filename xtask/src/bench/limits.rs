//! The machine's peak and bandwidth. They change by the minute, so they take turns with what is timed.

use std::process::Command;

use anyhow::Result;

use super::{Reports, THREADS, peers_folder};
use crate::process::{Run, in_root};

/// Float operations a second.
pub const PEAK: &str = "/operations";
/// Bytes read in a second.
pub const BANDWIDTH: &str = "/bytes";

pub fn probe() -> Result<Command> {
    let program = peers_folder()?.join("limits");
    let mut compile = in_root("cc");
    compile
        .args("-O2 -march=native -ffp-contract=fast -fopenmp xtask/peers/limits.c -o".split(' '));
    compile.arg(&program).run()?;
    let mut probe = Command::new(program);
    probe.arg(THREADS);
    Ok(probe)
}

pub fn describe(limits: &Reports) -> Result<String> {
    Ok(format!(
        "{:.0} GFLOP/s, {:.1} GB/s ({:.1} in one run), {:.0} ns between cores",
        limits.median(PEAK)? / 1e9,
        limits.median(BANDWIDTH)? / 1e9,
        limits.median("/bytes_in_one_run")? / 1e9,
        limits.median("/hop_seconds")? * 1e9,
    ))
}

/// In per cent: the median over the rounds of a rate times its `work`, over that round's `limit`.
pub fn share(
    (ours, rate): (&Reports, &str),
    work: f64,
    (limits, limit): (&Reports, &str),
) -> Result<f64> {
    let rounds = ours.each(rate)?.into_iter().zip(limits.each(limit)?);
    Ok(super::median(rounds.map(|(rate, limit)| 100.0 * rate * work / limit).collect()))
}
