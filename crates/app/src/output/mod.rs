//! A file that appears whole or not at all.

mod drafts;
mod guard;
mod journal;
mod results;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use draft::Draft;

pub use self::drafts::remove_drafts;
pub use self::guard::keep_apart;
pub use self::journal::JournalPlace;
pub use self::results::Results;

/// A path that has been found writable.
pub struct Output<'a> {
    given: &'a Path,
    /// With links followed, so that a link is written through and not replaced.
    real: PathBuf,
}

impl<'a> Output<'a> {
    pub fn check(path: &'a Path) -> Result<Self> {
        let output = Self { given: path, real: real_path(path) };
        output.try_out().with_context(|| output.cannot_write())?;
        Ok(output)
    }

    pub fn write(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        self.write_during(|file| fill(file).with_context(|| self.cannot_write()))
    }

    /// For a `job` that writes as it goes, and names the file in its own errors.
    pub fn write_during<T>(&self, job: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
        if self.is_stream() {
            return job(&mut File::create(&self.real).with_context(|| self.cannot_write())?);
        }
        let mut draft =
            Draft::beside(&self.real, drafts::note).with_context(|| self.cannot_write())?;
        let outcome = job(draft.file())?;
        draft.replace(&self.real).with_context(|| self.cannot_write())?;
        Ok(outcome)
    }

    /// Likewise for several, none of which appears before the `job` has succeeded.
    pub fn write_all_during<T>(
        outputs: &[Self],
        job: &mut dyn FnMut(&[&File]) -> Result<T>,
    ) -> Result<T> {
        let Some((first, others)) = outputs.split_first() else { return job(&[]) };
        first.write_during(|own| {
            Self::write_all_during(others, &mut |files| job(&[&[&*own], files].concat()))
        })
    }

    /// Whether it is the file `other`, or lies in that folder.
    pub fn is_within(&self, other: &Path) -> bool {
        !self.is_stream() && self.real.starts_with(real_path(other))
    }

    /// Fails if another flag names the same file.
    pub fn apart_from<'o>(self, others: impl IntoIterator<Item = &'o PathBuf>) -> Result<Self> {
        let is_taken = others.into_iter().any(|other| !other.is_dir() && self.is_within(other));
        ensure!(!is_taken, "{}: two flags name this file", self.cannot_write());
        Ok(self)
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.given.display())
    }

    /// For a job that writes its pieces in any order.
    pub fn must_be_seekable(self) -> Result<Self> {
        use std::os::unix::fs::FileTypeExt;
        let kind = fs::metadata(&self.real).map(|metadata| metadata.file_type());
        let is_pipe = kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket());
        ensure!(
            !is_pipe,
            "{}: results come in any order, so it cannot be a pipe",
            self.cannot_write()
        );
        Ok(self)
    }

    fn try_out(&self) -> Result<()> {
        let ends_as_folder = self.given.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!self.real.is_dir() && !ends_as_folder, "this is a folder: name a file in it");
        if self.is_stream() {
            return Ok(());
        }
        match File::options().append(true).open(&self.real) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(Draft::beside(&self.real, drafts::note).map(drop)?),
        }
    }

    /// A pipe or a device, such as `/dev/null`.
    fn is_stream(&self) -> bool {
        fs::metadata(&self.real).is_ok_and(|metadata| !metadata.is_file())
    }
}

/// Also for a file that is not there yet.
fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(draft::folder(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or(path.to_owned())
}

/// Has the system start to write `file` to disk, so that little is left to wait for at the end.
pub fn start_flushing(file: &File) {
    // Only a hint. Linux drops the pages that are on disk, and starts on the others.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}
