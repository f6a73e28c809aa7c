//! A Python environment under `target/`, for the peers and for checking their scripts.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::process::{Run, in_root};
use crate::{root, setup, target};

/// The environment's interpreter, with `requirements.txt` installed.
pub fn python() -> Result<Command> {
    let folder = target()?.join("python");
    let (interpreter, installed) = (folder.join("bin/python"), folder.join("installed.txt"));
    let requirements = root().join("xtask/peers/requirements.txt");
    if fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
        setup::ensure(setup::PYTHON)?;
        Command::new("python3").args(["-m", "venv"]).arg(&folder).run()?;
        Command::new(&interpreter)
            .args(["-m", "pip", "install", "--quiet", "-r"])
            .arg(&requirements)
            .run()?;
        fs::copy(requirements, installed)?;
    }
    Ok(in_root(interpreter))
}
