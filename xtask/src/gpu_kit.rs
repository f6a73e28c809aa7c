//! Fills a folder with all that `crates/gpu-kit` needs on another machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo};
use crate::{root, setup, target};

/// So that it can be mailed, or carried where little can.
const MOST_BYTES: u64 = 45_000_000;

/// Vulkan's loader, and what NVIDIA's Vulkan driver opens on a machine with no display.
const LOADERS: [&str; 3] = ["libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0"];

const SCRIPTS: [&str; 3] = ["cudnn.py", "torch_llama.py", "torch_timing.py"];

pub fn fill(folder: &Path) -> Result<()> {
    let is_own = folder.join("cudnn.py").exists()
        || folder.read_dir().is_ok_and(|mut it| it.next().is_none());
    ensure!(
        is_own || !folder.exists(),
        "{} is neither an empty folder nor an earlier kit",
        folder.display()
    );
    setup::ensure(setup::for_gpu_kit())?;
    // CI has no time for an optimised build.
    let is_thin = std::env::var_os("CONVOY_TEST_THINLY").is_some();
    // Selecting what the tests' build did gives the libraries the same features, so few are built again.
    let (selection, built) = if is_thin {
        ("--workspace --bins --examples", "debug")
    } else {
        ("--package app --package gpu-kit --release", "release")
    };
    cargo(&format!("build --locked --no-default-features {selection}")).run()?;
    let stand_in =
        cargo("run --quiet --locked --package test-support --example stand_in_cuda").text()?;

    let built = target()?.join(built);
    let mut files = vec![
        (built.join("convoy"), "convoy".into()),
        (built.join("gpu-kit"), "run".into()),
        (
            Path::new(stand_in.trim_end()).join("libcuda.so.1"),
            PathBuf::from("stand-in/libcuda.so.1"),
        ),
    ];
    files.extend(SCRIPTS.map(|name| (root().join("xtask/peers").join(name), name.into())));
    for name in LOADERS {
        let library =
            setup::find_library(name).with_context(|| format!("{name} is not installed"))?;
        files.push((library, Path::new("loader").join(name)));
    }
    for (from, name) in &files {
        let to = folder.join(name);
        let copied =
            fs::create_dir_all(to.parent().unwrap_or(folder)).and_then(|()| fs::copy(from, &to));
        copied.with_context(|| format!("cannot write {}", to.display()))?;
    }
    Command::new("strip").args(["convoy", "run"]).current_dir(folder).text()?;

    let sizes = files.iter().map(|(_, name)| Ok(fs::metadata(folder.join(name))?.len()));
    let bytes = sizes.sum::<Result<u64>>()?;
    ensure!(
        is_thin || bytes < MOST_BYTES,
        "the kit has {bytes} bytes, and must have under {MOST_BYTES}"
    );
    let kind = if is_thin { "UNOPTIMISED " } else { "" };
    println!(
        "The {kind}kit has {:.1} MB. Next: {} OUT",
        bytes as f64 / 1e6,
        folder.join("run").display()
    );
    Ok(())
}
