//! Compiled GPU code is committed beside a list of checksums, which tells when it is stale.

use std::fs;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::root;

const STAMP: &str = "checksums.txt";

/// Folders, from the workspace's root.
pub struct Generated {
    pub sources: &'static str,
    /// Those that the sources include files from, besides their own.
    pub included: &'static [&'static str],
    pub outputs: &'static str,
}

impl Generated {
    /// Calls `compile` with each source that has this extension, and the path of its output.
    pub fn make(
        &self,
        [source_kind, output_kind]: [&str; 2],
        mut compile: impl FnMut(&Path, &Path) -> Result<()>,
    ) -> Result<()> {
        for source in files(self.sources)?
            .iter()
            .filter(|path| path.extension() == Some(source_kind.as_ref()))
        {
            let output = Path::new(self.outputs).join(source.strip_prefix(self.sources)?);
            compile(source, &output.with_extension(output_kind))?;
        }
        Ok(fs::write(root().join(self.outputs).join(STAMP), self.checksums()?)?)
    }

    /// Needs no compiler.
    pub fn check(&self) -> Result<()> {
        let Self { sources, outputs, .. } = self;
        let is_fresh =
            fs::read_to_string(root().join(outputs).join(STAMP)).ok() == Some(self.checksums()?);
        ensure!(is_fresh, "{outputs} is not what {sources} compiles to: run `cargo xtask build`");
        Ok(())
    }

    fn checksums(&self) -> Result<String> {
        let line = |path: PathBuf| {
            // FNV-1a, because the standard library's hash may change between releases.
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(&fs::read(root().join(&path))?);
            Ok(format!("{:016x}  {}\n", hasher.finish(), path.display()))
        };
        let folders = [&[self.sources], self.included, &[self.outputs]].concat();
        let files = folders.into_iter().map(files).collect::<Result<Vec<_>>>()?;
        files.concat().into_iter().map(line).collect()
    }
}

/// In order, without folders, the stamp and editors' hidden files.
fn files(folder: &str) -> Result<Vec<PathBuf>> {
    let names = fs::read_dir(root().join(folder))?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.retain(|name| name != STAMP && !name.to_string_lossy().starts_with('.'));
    names.retain(|name| root().join(folder).join(name).is_file());
    names.sort();
    Ok(names.iter().map(|name| Path::new(folder).join(name)).collect())
}
