//! A Python environment under `target/`, for the peers and for checking their scripts.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::process::{Run, in_root};
use crate::{root, setup, target};

/// The environment's interpreter, which has at least pip.
pub fn bare_python() -> Result<Command> {
    interpreter("python")
}

/// The same, with `requirements.txt` installed.
pub fn python() -> Result<Command> {
    with_requirements("python", "requirements.txt")
}

/// That of a second environment, with PyTorch and transformers, which take gigabytes.
pub fn pytorch() -> Result<Command> {
    with_requirements("pytorch", "requirements-pytorch.txt")
}

/// That of a third, with the clients that the server is tested with.
pub fn clients() -> Result<Command> {
    with_requirements("clients", "requirements-clients.txt")
}

/// That of a fourth, with fastText, which is compiled for this processor.
pub fn fasttext() -> Result<Command> {
    with_requirements("fasttext", "requirements-fasttext.txt")
}

fn interpreter(environment: &str) -> Result<Command> {
    let folder = target()?.join(environment);
    if !folder.join("bin/pip").exists() {
        setup::ensure(setup::PYTHON)?;
        Command::new("python3").args(["-m", "venv"]).arg(&folder).run()?;
    }
    Ok(in_root(folder.join("bin/python")))
}

fn with_requirements(environment: &str, list: &str) -> Result<Command> {
    let installed = target()?.join(environment).join("installed.txt");
    let requirements = root().join("xtask/peers").join(list);
    if fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
        let mut install = interpreter(environment)?;
        install.args(["-m", "pip", "install", "--quiet", "-r"]).arg(&requirements).run()?;
        fs::copy(requirements, installed)?;
    }
    interpreter(environment)
}
