//! Keeps every output of a job off every file that the job reads.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

/// Fails if one of the `outputs` is among the `inputs`, by any link or mount.
pub fn keep_apart(
    outputs: &[PathBuf],
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    // Only a regular file is replaced.
    let identity =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let existing = Vec::from_iter(outputs.iter().filter_map(|path| Some((identity(path)?, path))));
    // With none, a million inputs need not be looked at.
    if existing.is_empty() {
        return Ok(());
    }
    for input in inputs.into_iter().filter_map(|input| identity(input.as_ref())) {
        if let Some((_, output)) = existing.iter().find(|(output, _)| *output == input) {
            bail!("cannot write {}: it is one of the input files", output.display());
        }
    }
    Ok(())
}
