//! Photos for the demo and the benchmark.

use std::path::PathBuf;

use anyhow::Result;

use crate::process::Run;
use crate::python::{bare_python, python};
use crate::target;

/// A folder with a few.
pub fn samples() -> Result<PathBuf> {
    folder("photos", 0)
}

/// A folder with so many different JPEG files, cut from those.
pub fn jpegs(count: usize) -> Result<PathBuf> {
    folder(&format!("peers/jpegs-{count}"), count)
}

fn folder(name: &str, count: usize) -> Result<PathBuf> {
    let folder = target()?.join(name);
    if !folder.exists() {
        let mut python = if count == 0 { bare_python() } else { python() }?;
        python.arg("xtask/peers/make_photos.py").arg(&folder).arg(count.to_string()).run()?;
    }
    Ok(folder)
}
