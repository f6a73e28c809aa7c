//! A Python environment under `target/`, for the peers and for checking their scripts.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::process::{Run, in_root};
use crate::{root, setup, target};

/// The environment's interpreter, which has at least pip.
pub fn bare_python() -> Result<Command> {
    let folder = target()?.join("python");
    if !folder.join("bin/pip").exists() {
        setup::ensure(setup::PYTHON)?;
        Command::new("python3").args(["-m", "venv"]).arg(&folder).run()?;
    }
    Ok(in_root(folder.join("bin/python")))
}

/// The same, with `requirements.txt` installed.
pub fn python() -> Result<Command> {
    let installed = target()?.join("python/installed.txt");
    let requirements = root().join("xtask/peers/requirements.txt");
    if fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
        bare_python()?.args(["-m", "pip", "install", "--quiet", "-r"]).arg(&requirements).run()?;
        fs::copy(requirements, installed)?;
    }
    bare_python()
}
