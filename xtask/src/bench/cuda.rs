//! The GPU kit's timings beside cuDNN, on the first GPU.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::peers_folder;
use crate::gpu_kit;
use crate::process::Run;
use crate::python::python;

pub fn run() -> Result<()> {
    let (kit, results) = (peers_folder()?.join("gpu-kit"), peers_folder()?.join("gpu-results"));
    gpu_kit::fill(&kit)?;
    if let Err(reason) =
        Command::new(kit.join("convoy")).args(["devices", "--backend", "cuda"]).text()
    {
        println!("CUDA is NOT timed: {reason}");
        return Ok(());
    }
    // It is several gigabytes, so it is not among the requirements.
    python()?.args(["-m", "pip", "install", "--quiet", "torch"]).run()?;
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    let mut run = Command::new(kit.join("run"));
    run.arg(results).args(["--backend", "cuda", "--only", "devices,timing", "--python"]);
    run.arg(python()?.get_program()).run()
}
