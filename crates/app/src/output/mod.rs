//! A file that appears whole or not at all.

mod drafts;
mod guard;
mod journal;
mod results;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use comm::Comm;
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
        let mut begun = self.begin(false)?;
        let outcome = job(begun.file())?;
        begun.finish().map(|()| outcome)
    }

    /// For a job whose ranks all write to it.
    pub fn begin_shared(&self, comm: &Comm) -> Result<Begun<'_>> {
        self.begin(comm.host_ranks().len() < comm.size())
    }

    fn begin(&self, needs_a_name: bool) -> Result<Begun<'_>> {
        let target = match (self.is_stream(), needs_a_name) {
            (true, _) => File::create(&self.real).map(Target::Stream),
            (false, true) => Draft::named_beside(&self.real, drafts::note).map(Target::Draft),
            (false, false) => Draft::beside(&self.real, drafts::note).map(Target::Draft),
        };
        Ok(Begun { output: self, target: target.with_context(|| self.cannot_write())? })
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
        cannot_write(self.given)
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

/// An output that is being written. Unless it is finished, it never appears.
pub struct Begun<'a> {
    output: &'a Output<'a>,
    target: Target,
}

enum Target {
    Draft(Draft),
    Stream(File),
}

impl Begun<'_> {
    pub fn file(&mut self) -> &mut File {
        match &mut self.target {
            Target::Draft(draft) => draft.file(),
            Target::Stream(file) => file,
        }
    }

    /// By which other ranks may open it.
    pub fn path(&self) -> Option<PathBuf> {
        if let Target::Draft(draft) = &self.target { Some(draft.path()) } else { None }
    }

    pub fn finish(self) -> Result<()> {
        let Target::Draft(draft) = self.target else { return Ok(()) };
        draft.replace(&self.output.real).with_context(|| self.output.cannot_write())
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
