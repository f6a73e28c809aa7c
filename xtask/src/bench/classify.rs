//! Five image models beside ONNX Runtime, and JPEG files on two ranks beside one.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{THREADS, limits, measured, take_turns};
use crate::process::mpirun;
use crate::python::python;
use crate::{build, compare, photos};

const MODEL: &str = "microsoft/resnet-50";
const FILES: usize = 300;

pub fn run() -> Result<()> {
    let convoy = build()?;
    beside_onnx_runtime(&convoy)?;
    from_files(&convoy)
}

fn beside_onnx_runtime(convoy: &Path) -> Result<()> {
    let (models, mut table) = (compare::exported("timed")?, String::new());
    for batch in ["8", "1"] {
        let mut product = 1.0;
        for model in &models {
            let mut ours = Command::new(convoy);
            ours.args(["bench", "infer", "--json", "--backend", "cpu", "--model"]).arg(model);
            ours.args(["--threads", THREADS, "--batch", batch]);
            let mut theirs = python()?;
            theirs.arg("xtask/peers/onnxruntime_model.py").arg(model).args([THREADS, batch]);
            let [ours, probe, theirs] = take_turns(3, [ours, limits::probe()?, theirs])?;
            let share = limits::share((&ours, "/gflops"), 1e9, (&probe, limits::PEAK))?;
            let (rate, peer) = (ours.median("/items_per_s")?, theirs.median("/items_per_s")?);
            let (name, ratio) = (model.file_stem().unwrap_or_default().display(), rate / peer);
            table += &format!(
                "{name:<24}{batch:>6}{rate:>10.1}{peer:>14.1}{ratio:>7.2}×{share:>7.0}%\n"
            );
            product *= ratio;
        }
        let mean = f64::powf(product, (models.len() as f64).recip());
        table += &format!("{:<24}{batch:>6}{mean:>31.2}×\n", "geometric mean");
    }
    println!(
        "{THREADS} threads, images a second, and the direct algorithm's operations over the peak"
    );
    print!("{:>30}{:>10}{:>14}\n{table}", "batch", "Convoy", "ONNX Runtime");
    Ok(())
}

fn from_files(convoy: &Path) -> Result<()> {
    let folder = photos::jpegs(FILES)?;
    let job = |ranks, threads| {
        let mut command = mpirun(ranks);
        // Unbound, a lone rank of one thread would decode on a second core.
        command
            .args(["--bind-to", if threads == "1" { "core" } else { "none" }])
            .arg(convoy)
            .arg("classify")
            .arg(&folder);
        measured(command.args([
            "--quiet",
            "--backend",
            "cpu",
            "--model",
            MODEL,
            "--threads",
            threads,
        ]))
    };
    let reports = take_turns(3, [job(1, "1")?, job(2, "1")?, job(1, THREADS)?])?;
    println!("{FILES} JPEG files of 1024×768, whole processes");
    for (name, report) in ["1 rank of 1 thread", "2 ranks of 1", "1 rank of 2"].iter().zip(&reports)
    {
        let (seconds, megabytes) = (report.median("/seconds")?, report.median("/megabytes")?);
        let ratio = reports[0].median("/seconds")? / seconds;
        println!("{name:<20}{seconds:>6.1} s{ratio:>6.2}×{megabytes:>6.0} MB for each rank");
    }
    Ok(())
}
