//! Compiles `shaders/` to the SPIR-V that `conv-vulkan` embeds, and tells when that is stale.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{root, setup};

const SOURCES: &str = "shaders";
const MODULES: &str = "crates/conv-vulkan/spirv";
/// Has a checksum of each source and each module, as they were when last compiled.
const STAMP: &str = "crates/conv-vulkan/spirv/checksums.txt";

pub fn compile() -> Result<()> {
    setup::ensure(setup::SHADERS)?;
    files(MODULES, &["spv"])?.iter().try_for_each(|module| fs::remove_file(root().join(module)))?;
    for source in files(SOURCES, &["comp"])? {
        let module = Path::new(MODULES).join(source.strip_prefix(SOURCES)?).with_extension("spv");
        let tool = |name| {
            let mut command = Command::new(name);
            command.current_dir(root());
            command
        };
        tool("glslc")
            .args(["-O", "-Werror", "--target-env=vulkan1.1", "-o"])
            .args([&module, &source])
            .run()?;
        tool("spirv-val").args(["--target-env", "vulkan1.1"]).arg(module).run()?;
    }
    Ok(fs::write(root().join(STAMP), checksums()?)?)
}

/// Needs no compiler.
pub fn check() -> Result<()> {
    let is_fresh = fs::read_to_string(root().join(STAMP)).ok() == Some(checksums()?);
    ensure!(is_fresh, "{MODULES} is not what {SOURCES} compiles to: run `cargo xtask build`");
    Ok(())
}

fn checksums() -> Result<String> {
    let line = |path: PathBuf| {
        // FNV-1a, because the standard library's hash may change between releases.
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let hash = fs::read(root().join(&path))?.into_iter().fold(0xcbf2_9ce4_8422_2325, step);
        Ok(format!("{hash:016x}  {}\n", path.display()))
    };
    [files(SOURCES, &["comp", "glsl"])?, files(MODULES, &["spv"])?]
        .concat()
        .into_iter()
        .map(line)
        .collect()
}

/// In order, and from the workspace's root.
fn files(folder: &str, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(root().join(folder))?;
    let paths = entries.map(|entry| Ok(Path::new(folder).join(entry?.file_name())));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|own| extensions.iter().any(|&wanted| own == wanted))
    });
    paths.sort();
    Ok(paths)
}
