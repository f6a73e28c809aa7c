//! `convoy bench conv --backend cuda` beside cuDNN, on the first GPU.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::conv::{SHAPES, bench_conv};
use super::take_turns;
use crate::build;
use crate::process::Run;
use crate::python::python;

const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    let convoy = build()?;
    let report = Command::new(&convoy).args(["devices", "--json"]).json()?;
    let mut devices = report["devices"].as_array().into_iter().flatten();
    let Some(gpu) = devices.find(|device| device["backend"] == "cuda") else {
        println!("CUDA is NOT timed, because there is no NVIDIA GPU: {}", report["missing"][0]);
        return Ok(());
    };
    // It is several gigabytes, so it is not among the requirements.
    python()?.args(["-m", "pip", "install", "--quiet", "torch"]).run()?;
    let tables = [table(&convoy, "f32")?, table(&convoy, "tf32")?];
    println!("{}, milliseconds: Convoy, cuDNN and their ratio", gpu["name"]);
    print!("{:<19}{:>28}{:>28}\n{}", "", "from host to host", "on the GPU", tables.concat());
    Ok(())
}

fn table(convoy: &Path, precision: &str) -> Result<String> {
    let first_gpu = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    let mut table = String::new();
    for &(name, shape, geometry) in SHAPES {
        let ours = |more: &[&str]| {
            let mut command = bench_conv(convoy, shape, geometry);
            command
                .args(["--backend", "cuda", "--precision", precision, "--seconds", "0.3"])
                .args(more);
            command.env("CUDA_VISIBLE_DEVICES", first_gpu.split(',').next().unwrap_or_default());
            command
        };
        let mut theirs = python()?;
        theirs
            .args(["xtask/peers/cudnn_conv.py", precision, shape])
            .args(geometry.map(|number| number.to_string()));
        let [through_host, resident, theirs] =
            take_turns(ROUNDS, [ours(&[]), ours(&["--resident"]), theirs])?;
        table += &format!("{name:<14}{precision:<5}");
        for (ours, key) in [(through_host, "/seconds"), (resident, "/resident_seconds")] {
            let (time, peer) = (ours.median("/seconds")? * 1e3, theirs.median(key)? * 1e3);
            table += &format!("{time:>10.3}{peer:>10.3}{:>7.2}×", peer / time);
        }
        table += "\n";
    }
    Ok(table)
}
