//! One model's part of the cache, in the layout that Hugging Face's tools share:
//!
//! ```text
//! models--OWNER--NAME/refs/main               the commit
//!                     blobs/ETAG              a file's bytes
//!                     snapshots/COMMIT/FILE   a link to its blob
//!                     .no_exist/COMMIT/FILE   the model has no such file
//! .locks/models--OWNER--NAME/ETAG.lock
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::client::RemoteFile;
use crate::error::{Error, at};

const LOCK_POLL: Duration = Duration::from_millis(50);

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(crate) fn new(root: &Path, name: &str) -> Self {
        let entry = format!("models--{}", name.replace('/', "--"));
        Self { folder: root.join(&entry), locks: root.join(".locks").join(entry) }
    }

    pub(crate) fn commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| !commit.is_empty())
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub(crate) fn is_known_absent(&self, commit: &str, file: &str) -> bool {
        self.absence_mark(commit, file).exists()
    }

    /// Only saves a request next time, so a read-only cache is no error.
    pub(crate) fn note_absent(&self, commit: &str, file: &str) {
        let _ = open_for_append(&self.absence_mark(commit, file));
    }

    /// Returns the file's path. `fetch` completes a partial file, unless another process has.
    pub(crate) fn add(
        &self,
        file: &str,
        remote: &RemoteFile,
        fetch: impl FnOnce(&mut File, &Path) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let lock_path = self.locks.join(format!("{}.lock", remote.etag));
        let lock = open_for_append(&lock_path)?;
        // Polled, so that a watchdog can tell this wait from a hang.
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                fs::TryLockError::WouldBlock => std::thread::sleep(LOCK_POLL),
                fs::TryLockError::Error(error) => return Err(at(&lock_path)(error)),
            }
        }

        let blob = self.folder.join("blobs").join(&remote.etag);
        if !blob.exists() {
            let path = blob.with_extension("incomplete");
            let mut partial = open_for_append(&path)?;
            fetch(&mut partial, &path)?;
            partial.sync_all().and_then(|()| fs::rename(&path, &blob)).map_err(at(&path))?;
        }
        let link = self.snapshot(&remote.commit).join(file);
        if !link.exists() {
            create_parent(&link)?;
            // A link may be left from a blob that was deleted.
            let _ = fs::remove_file(&link);
            let up = "../".repeat(1 + Path::new(file).components().count());
            std::os::unix::fs::symlink(format!("{up}blobs/{}", remote.etag), &link)
                .or_else(|_| fs::hard_link(&blob, &link))
                .map_err(at(&link))?;
        }
        if self.commit().is_none() {
            let path = self.folder.join("refs/main");
            create_parent(&path)?;
            self.replace(&path, &remote.commit, &blob).map_err(at(&path))?;
        }
        Ok(link)
    }

    /// Readers see the old text or the new, never a part. It is as readable as the file `like`.
    fn replace(&self, path: &Path, text: &str, like: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(fs::metadata(like)?.permissions())?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    }

    fn absence_mark(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }
}

fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(at(parent)))
}

fn open_for_append(path: &Path) -> Result<File, Error> {
    create_parent(path)?;
    File::options().create(true).read(true).append(true).open(path).map_err(at(path))
}
