//! `convoy bench conv` beside ONNX Runtime, and a large job on two ranks beside one.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::layers::{self, LAYERS, with_commas};
use super::{Reports, THREADS, measured, peers_folder, take_turns};
use crate::build;
use crate::process::{Run, mpirun};
use crate::python::python;

const ROUNDS: usize = 5;

pub fn run() -> Result<()> {
    let convoy = build()?;
    beside_onnx_runtime(&convoy)?;
    file_to_file(&convoy)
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
        let [ours, theirs] = take_turns(ROUNDS, [ours, theirs])?;
        // The peer gets its better setting on each line.
        let peer = theirs.median("/blocked_seconds")?.min(theirs.median("/plain_seconds")?) * 1e3;
        let (time, devices) = (ours.median("/seconds")? * 1e3, ours.0[0]["devices"].as_str());
        let algorithm = devices.and_then(|text| text.rsplit(": ").next()).unwrap_or_default();
        table += &format!("{name:<14}{time:>8.2}{peer:>14.2}{:>7.2}×  {algorithm}\n", peer / time);
        log_sum += (peer / time).ln();
    }
    println!("{THREADS} threads, milliseconds\n{:<14}{:>8}{:>14}", "", "Convoy", "ONNX Runtime");
    println!("{table}{:<36}{:>7.2}×", "geometric mean", (log_sum / LAYERS.len() as f64).exp());
    Ok(())
}

fn file_to_file(convoy: &Path) -> Result<()> {
    let folder = peers_folder()?.join("conv");
    fs::create_dir_all(&folder)?;
    let [images, filters, output] = ["x.npy", "w.npy", "y.npy"].map(|name| folder.join(name));
    let job = |ranks, output: &Path| {
        let mut command = mpirun(ranks);
        command.arg(convoy).args(["conv", "--backend", "cpu", "--threads", "1", "--quiet"]);
        command.arg("--input").arg(&images).arg("--filter").arg(&filters);
        measured(command.arg("--output").arg(output))?.json()
    };
    let mut table = String::new();
    for (batch, rounds) in [(32, 7), (320, 1)] {
        let shape = format!("{batch},64,256,256,64,16,16");
        python()?.args(["xtask/peers/make_conv_job.py", &shape]).args([&images, &filters]).run()?;
        let mut reports = Reports(Vec::new());
        for _ in 0..rounds {
            let mut round = json!({ "disk": disk_seconds(&output, batch * 64 * 241 * 241 * 4)? });
            for ranks in [1, 2] {
                round[format!("file{ranks}")] = job(ranks, &output)?;
                // Or the next run would be timed as it deletes this file.
                fs::remove_file(&output)?;
                round[format!("null{ranks}")] = job(ranks, "/dev/null".as_ref())?;
            }
            reports.0.push(round);
        }
        for (key, name) in [("file", "a file"), ("null", "/dev/null")] {
            let median = |ranks, what| reports.median(&format!("/{key}{ranks}/{what}"));
            let (one, two) = (median(1, "seconds")?, median(2, "seconds")?);
            table += &format!(
                "N = {batch}, to {name}: 1 rank {one:.2} s, 2 ranks {two:.2} s, {:.2}×; \
                 the larger of the two ranks holds {:.0} MB\n",
                one / two,
                median(2, "megabytes")?,
            );
        }
        table +=
            &format!("N = {batch}, only writing the output: {:.2} s\n", reports.median("/disk")?);
    }
    fs::remove_dir_all(folder)?;
    println!("N×64×256×256 with 64 filters of 16×16, from a file, one thread for each rank");
    print!("{table}");
    Ok(())
}

/// The time to get so many bytes onto the disk, which no job can beat.
fn disk_seconds(path: &Path, bytes: usize) -> Result<f64> {
    let (start, mut file, piece) = (Instant::now(), File::create(path)?, vec![1; 1 << 20]);
    (0..bytes / piece.len()).try_for_each(|_| file.write_all(&piece))?;
    file.sync_all()?;
    let seconds = start.elapsed().as_secs_f64();
    fs::remove_file(path)?;
    Ok(seconds)
}
