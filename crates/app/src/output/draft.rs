//! The file that is written first, and then takes the output's place.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempPath};

/// The names that drafts have had. A process that is about to be ended runs no destructors.
static NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Removes the drafts that have a name, as on NFS.
pub fn remove_drafts() {
    names().drain(..).for_each(|name| _ = fs::remove_file(name));
}

fn names() -> MutexGuard<'static, Vec<PathBuf>> {
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where the file system allows, it has no name until it is whole. Then a job that is killed or
/// aborted leaves nothing behind.
pub struct Draft {
    file: File,
    name: Option<TempPath>,
}

impl Draft {
    /// In the same folder, because only a rename within one file system is atomic.
    pub fn beside(output: &Path) -> io::Result<Self> {
        if let Some(file) = nameless::create(folder(output)) {
            return Ok(Self { file, name: None });
        }
        // The crate's own way to create it would keep other users from reading the result.
        let (file, name) = with_new_name(output, |path| File::create_new(path))?.into_parts();
        Ok(Self { file, name: Some(name) })
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub fn replace(self, output: &Path) -> io::Result<()> {
        if let Ok(earlier) = fs::metadata(output) {
            self.file.set_permissions(earlier.permissions())?;
        }
        // A network file system may report a full disk only now.
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            None => {
                with_new_name(output, |path| nameless::link(&self.file, path))?.into_temp_path()
            }
        };
        name.persist(output).map_err(|failure| failure.error)
    }
}

pub fn folder(output: &Path) -> &Path {
    output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

fn with_new_name<T>(
    output: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    let mut names = names();
    names.retain(|name| name.exists());
    let file = tempfile::Builder::new().prefix(".convoy-").make_in(folder(output), create)?;
    names.push(file.path().to_owned());
    Ok(file)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::{File, Path, io};

    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from(0o666)).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
