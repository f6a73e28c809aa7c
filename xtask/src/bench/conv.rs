//! Eleven layers beside ONNX Runtime.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::layers::{self, LAYERS, with_commas};
use super::{THREADS, limits, take_turns};
use crate::build;
use crate::python::python;

const ROUNDS: usize = 5;

pub fn run() -> Result<()> {
    beside_onnx_runtime(&build()?)
}

pub fn bench_conv(convoy: &Path, sizes: [usize; 7], geometry: [usize; 4]) -> Command {
    let mut command = Command::new(convoy);
    command.args(layers::bench_conv(sizes, geometry).split(' ')).arg("--json");
    command
}

fn beside_onnx_runtime(convoy: &Path) -> Result<()> {
    let (mut table, mut log_sum) = (String::new(), 0.0);
    for (name, sizes, geometry) in LAYERS {
        let mut ours = bench_conv(convoy, sizes, geometry);
        ours.args(["--backend", "cpu", "--threads", THREADS]);
        let mut theirs = python()?;
        theirs.args(["xtask/peers/onnxruntime_conv.py", THREADS, &with_commas(&sizes)]);
        theirs.args(geometry.map(|number| number.to_string()));

        eprintln!("{name}");
        let [ours, probe, theirs] = take_turns(ROUNDS, [ours, limits::probe()?, theirs])?;
        let share = limits::share((&ours, "/gflops"), 1e9, (&probe, limits::PEAK))?;
        // The peer gets its better setting on each line.
        let peer = theirs.median("/blocked_seconds")?.min(theirs.median("/plain_seconds")?) * 1e3;
        let (time, devices) = (ours.median("/seconds")? * 1e3, ours.0[0]["devices"].as_str());
        let algorithm = devices.and_then(|text| text.rsplit(": ").next()).unwrap_or_default();
        table += &format!(
            "{name:<14}{time:>8.2}{peer:>14.2}{:>7.2}×{share:>7.0}%  {algorithm}\n",
            peer / time
        );
        log_sum += (peer / time).ln();
    }
    println!(
        "{THREADS} threads, milliseconds, and the direct algorithm's operations over the peak\n{:<14}{:>8}{:>14}",
        "", "Convoy", "ONNX Runtime"
    );
    println!("{table}{:<36}{:>7.2}×", "geometric mean", (log_sum / LAYERS.len() as f64).exp());
    Ok(())
}
