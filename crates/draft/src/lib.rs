//! Writes a file that appears whole or not at all: a draft is written first, and then takes its
//! place.
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("greeting");
//! convoy_draft::write(&path, b"hello")?;
//! assert_eq!(std::fs::read(&path)?, b"hello");
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// Like [`fs::write`], but a reader sees the earlier file or the new one, and never a part.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = Draft::beside(path, |_| ())?;
    draft.file().write_all(contents)?;
    draft.replace(path)
}

/// A file that is being written. Dropping it removes it.
///
/// Where the file system allows, it has no name until it is whole. Then a job that is killed or
/// aborted leaves nothing behind.
#[derive(Debug)]
pub struct Draft {
    file: File,
    name: Option<TempPath>,
    on_named: fn(&Path),
}

impl Draft {
    /// In the same folder, because only a rename within one file system is atomic.
    ///
    /// `on_named` is told any name just before the draft gets it, as on NFS. So a program that ends
    /// with no destructors can remove it.
    pub fn beside(output: &Path, on_named: fn(&Path)) -> io::Result<Self> {
        if let Some(file) = nameless::create(folder(output)) {
            return Ok(Self { file, name: None, on_named });
        }
        Self::named_beside(output, on_named)
    }

    /// Likewise, with a name from the start, so that other hosts can open it.
    pub fn named_beside(output: &Path, on_named: fn(&Path)) -> io::Result<Self> {
        // The crate's own way to create it would keep other users from reading the result.
        let (file, name) =
            with_new_name(output, on_named, |path| File::create_new(path))?.into_parts();
        Ok(Self { file, name: Some(name), on_named })
    }

    /// For writing.
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// By which other processes open it: those of this host alone, unless it has a name.
    pub fn path(&self) -> PathBuf {
        let by_handle =
            || format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into();
        self.name.as_deref().map_or_else(by_handle, Path::to_owned)
    }

    /// Gives it the name `output`, once it is on disk, with the permissions of any earlier file.
    pub fn replace(self, output: &Path) -> io::Result<()> {
        if let Ok(earlier) = fs::metadata(output) {
            self.file.set_permissions(earlier.permissions())?;
        }
        // A network file system may report a full disk only now.
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            None => with_new_name(output, self.on_named, |path| nameless::link(&self.file, path))?
                .into_temp_path(),
        };
        name.persist(output).map_err(|failure| failure.error)
    }
}

/// Fails if the disk that has this `file` lacks room for so many `bytes`.
pub fn check_room(file: &File, bytes: u64) -> io::Result<()> {
    // Some file systems do not know their size.
    let known = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0);
    match known.map(|disk| disk.f_bfree.saturating_mul(disk.f_frsize)) {
        Some(free) if free < bytes => {
            let [bytes, free] = [bytes, free].map(|bytes| bytes as f64 / 1e9);
            let problem = format!("it takes {bytes:.2} GB, and the disk has {free:.2} GB free");
            Err(io::Error::new(io::ErrorKind::StorageFull, problem))
        }
        _ => Ok(()),
    }
}

/// Has the system start to write `file` to disk, so that little is left to wait for at the end.
pub fn start_flushing(file: &File) {
    // Only a hint. Linux drops the pages that are on disk, and starts on the others.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// The folder that a file's draft goes into.
pub fn folder(output: &Path) -> &Path {
    output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

fn with_new_name<T>(
    output: &Path,
    on_named: fn(&Path),
    mut create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".convoy-").make_in(folder(output), |name| {
        on_named(name);
        create(name)
    })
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
