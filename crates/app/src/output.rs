//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A path that has been found writable. Nothing lies on disk until [`Output::write`], so a job that
/// is killed before then leaves nothing behind.
pub struct Output<'a> {
    given: &'a Path,
    /// With links followed, so that a link is written through and not replaced.
    real: PathBuf,
}

impl<'a> Output<'a> {
    pub fn check(path: &'a Path, inputs: &[PathBuf]) -> Result<Self> {
        let output = Self { given: path, real: path.canonicalize().unwrap_or(path.to_owned()) };
        output.try_out(inputs).with_context(|| output.cannot_write())?;
        Ok(output)
    }

    pub fn write(self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        self.replace(fill).with_context(|| self.cannot_write())
    }

    fn try_out(&self, inputs: &[PathBuf]) -> Result<()> {
        let ends_as_folder = self.given.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!self.real.is_dir() && !ends_as_folder, "this is a folder: name a file in it");
        if self.is_stream() {
            return Ok(());
        }
        let is_this = |input: &PathBuf| input.canonicalize().is_ok_and(|input| input == self.real);
        ensure!(!inputs.iter().any(is_this), "it is one of the input files");
        match File::options().append(true).open(&self.real) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(self.draft().map(drop)?),
        }
    }

    fn replace(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        if self.is_stream() {
            return fill(&mut File::create(&self.real)?);
        }
        let mut draft = self.draft()?;
        fill(draft.as_file_mut())?;
        if let Ok(earlier) = fs::metadata(&self.real) {
            draft.as_file().set_permissions(earlier.permissions())?;
        }
        // A network file system may report a full disk only now.
        draft.as_file().sync_all()?;
        draft.persist(&self.real).map(drop).map_err(|failure| failure.error)
    }

    /// Beside the final file, because only a rename within one file system is atomic.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.real.parent().filter(|folder| !folder.as_os_str().is_empty());
        // The crate's own way to create it would keep other users from reading the result.
        let create = |path: &Path| File::create_new(path);
        tempfile::Builder::new().prefix(".convoy-").make_in(folder.unwrap_or(".".as_ref()), create)
    }

    /// A pipe or a device, such as `/dev/null`.
    fn is_stream(&self) -> bool {
        fs::metadata(&self.real).is_ok_and(|metadata| !metadata.is_file())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.given.display())
    }
}
