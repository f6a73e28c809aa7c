//! `convoy bench conv` beside ONNX Runtime, and a large job on two ranks beside one.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Reports, THREADS, measured, peers_folder, take_turns};
use crate::build;
use crate::process::{Run, mpirun};
use crate::python::python;

const ROUNDS: usize = 5;

/// The name, N,C,H,W,K,R,S, and the stride, padding, dilation and groups.
const SHAPES: &[(&str, &str, [usize; 4])] = &[
    ("stem", "8,3,224,224,64,7,7", [2, 3, 1, 1]),
    ("3x3-56", "8,64,56,56,64,3,3", [1, 1, 1, 1]),
    ("3x3-28", "8,128,28,28,128,3,3", [1, 1, 1, 1]),
    ("3x3-14", "8,256,14,14,256,3,3", [1, 1, 1, 1]),
    ("3x3-7", "8,512,7,7,512,3,3", [1, 1, 1, 1]),
    ("1x1-expand", "8,64,56,56,256,1,1", [1, 0, 1, 1]),
    ("1x1-reduce", "8,1024,14,14,256,1,1", [1, 0, 1, 1]),
    ("3x3-stride", "8,128,56,56,128,3,3", [2, 1, 1, 1]),
    ("3x3-dilated", "8,256,28,28,256,3,3", [1, 2, 2, 1]),
    ("depthwise", "8,128,56,56,128,3,3", [1, 1, 1, 128]),
    ("large-filter", "2,64,128,128,64,16,16", [1, 0, 1, 1]),
];

pub fn run() -> Result<()> {
    let convoy = build()?;
    beside_onnx_runtime(&convoy)?;
    file_to_file(&convoy)
}

fn beside_onnx_runtime(convoy: &Path) -> Result<()> {
    let (mut table, mut log_sum) = (String::new(), 0.0);
    for &(name, shape, geometry) in SHAPES {
        let geometry = geometry.map(|number| number.to_string());
        let mut ours = Command::new(convoy);
        ours.args(["bench", "conv", "--json", "--backend", "cpu", "--threads", THREADS]);
        ours.args(["--shape", shape]);
        for (flag, value) in ["--stride", "--pad", "--dilation", "--groups"].iter().zip(&geometry) {
            ours.arg(flag).arg(value);
        }
        let mut theirs = python()?;
        theirs.args(["xtask/peers/onnxruntime_conv.py", THREADS, shape]).args(geometry);

        eprintln!("{name}");
        let [ours, theirs] = take_turns(ROUNDS, [ours, theirs])?;
        // The peer gets its better setting on each line.
        let peer = theirs.median("/blocked_seconds")?.min(theirs.median("/plain_seconds")?) * 1e3;
        let (time, devices) = (ours.median("/seconds")? * 1e3, ours.0[0]["devices"].as_str());
        let algorithm = devices.and_then(|text| text.rsplit(": ").next()).unwrap_or_default();
        table += &format!("{name:<14}{time:>8.2}{peer:>14.2}{:>7.2}×  {algorithm}\n", peer / time);
        log_sum += (peer / time).ln();
    }
    println!("{THREADS} threads, milliseconds\n{:<14}{:>8}{:>14}", "", "Convoy", "ONNX Runtime");
    println!("{table}{:<36}{:>7.2}×", "geometric mean", (log_sum / SHAPES.len() as f64).exp());
    Ok(())
}

fn file_to_file(convoy: &Path) -> Result<()> {
    let folder = peers_folder()?.join("conv");
    fs::create_dir_all(&folder)?;
    let [images, filters, output] = ["x.npy", "w.npy", "y.npy"].map(|name| folder.join(name));
    let make = |batch: usize| {
        let shape = format!("{batch},64,256,256,64,16,16");
        python()?.args(["xtask/peers/make_conv_job.py", &shape]).args([&images, &filters]).run()
    };
    let job = |ranks| {
        let mut command = mpirun(ranks);
        command.arg(convoy).args(["conv", "--backend", "cpu", "--threads", "1", "--quiet"]);
        command.arg("--input").arg(&images).arg("--filter").arg(&filters);
        measured(command.arg("--output").arg(&output))
    };
    let mut runs = Vec::new();
    for (batch, rounds) in [(32, 9), (320, 1)] {
        make(batch)?;
        let mut reports = [1, 2].map(|_| Reports(Vec::new()));
        for _ in 0..rounds {
            for (ranks, reports) in (1..).zip(&mut reports) {
                reports.0.push(job(ranks)?.json()?);
                // Or the next run would be timed as it deletes this file.
                fs::remove_file(&output)?;
            }
        }
        runs.push((batch, reports));
    }
    fs::remove_dir_all(folder)?;

    println!("N×64×256×256 with 64 filters of 16×16, from file to file, one thread for each rank");
    for (batch, [one, two]) in runs {
        let cost = |reports: &Reports| {
            anyhow::Ok((reports.median("/seconds")?, reports.median("/megabytes")?))
        };
        let ((one, memory_of_one), (two, memory_of_two)) = (cost(&one)?, cost(&two)?);
        println!(
            "N = {batch}: 1 rank {one:.2} s in {memory_of_one:.0} MB; \
             2 ranks {two:.2} s, the larger in {memory_of_two:.0} MB; {:.2}×",
            one / two
        );
    }
    Ok(())
}
