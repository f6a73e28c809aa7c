//! One model's part of the cache, in the layout that Hugging Face's tools share:
//!
//! ```text
//! models--OWNER--NAME/refs/main               the commit
//!                     blobs/ETAG              a file's bytes
//!                     snapshots/COMMIT/FILE   a link to its blob
//!                     .no_exist/COMMIT/FILE   the model has no such file
//! .locks/models--OWNER--NAME/ETAG.claim
//! ```
//!
//! Nothing here needs a lock. Each download goes to a file of its own, which becomes the blob by a
//! rename once it has been checked.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{Builder, NamedTempFile};
use walkdir::WalkDir;

use crate::checksum::is_intact;
use crate::claim;
use crate::client::RemoteFile;
use crate::error::{Error, at};

const PARTIAL: &str = ".convoy.incomplete";
/// Another program's partial file that is older than this is no longer being written.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct Cache {
    folder: PathBuf,
    claims: PathBuf,
}

impl Cache {
    pub(crate) fn new(root: &Path, name: &str) -> Self {
        let entry = format!("models--{}", name.replace('/', "--"));
        Self { folder: root.join(&entry), claims: root.join(".locks").join(entry) }
    }

    pub(crate) fn commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| !commit.is_empty())
    }

    /// Readers see the old commit or the new, never a part.
    pub(crate) fn set_commit(&self, commit: &str) -> Result<(), Error> {
        let path = self.folder.join("refs/main");
        create_parent(&path)?;
        draft::write(&path, commit.as_bytes()).map_err(at(&path))
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The names of the files that are cached for `commit`.
    pub(crate) fn files(&self, commit: &str) -> Vec<String> {
        let folder = self.snapshot(commit);
        let entries = WalkDir::new(&folder).into_iter().flatten().filter(|it| it.path().is_file());
        entries
            .filter_map(|it| Some(it.path().strip_prefix(&folder).ok()?.to_str()?.into()))
            .collect()
    }

    /// How long ago the hub was last asked, if it lacked the file then.
    pub(crate) fn known_absent_for(&self, commit: &str, file: &str) -> Option<Duration> {
        age(&self.absence_mark(commit, file))
    }

    /// Only saves a request next time, so a read-only cache is no error.
    pub(crate) fn note_absent(&self, commit: &str, file: &str) {
        let path = self.absence_mark(commit, file);
        let _ = create_parent(&path).map(|()| File::create(&path));
    }

    /// Returns the file's path. `fetch` completes and checks a partial file, unless another process
    /// has.
    pub(crate) fn add(
        &self,
        file: &str,
        remote: &RemoteFile,
        fetch: impl Fn(&File, &Path) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let (blob, claim) = (self.blob(remote), self.claims.join(format!("{}.claim", remote.etag)));
        create_parent(&claim).and(create_parent(&blob))?;
        // One that an older program left unchecked may be damaged.
        let mut is_there = File::open(&blob).and_then(|it| is_intact(&it, remote)).unwrap_or(false);
        let mut replaces = blob.exists();
        while !is_there {
            let download = || {
                if blob.exists() && !replaces { Ok(true) } else { self.download(remote, &fetch) }
            };
            is_there = claim::holding(&claim, download).map_err(at(&claim))??;
            replaces = false;
        }
        self.link(file, remote)
    }

    /// Returns false if another process has taken the work over, having taken this one for dead.
    fn download(
        &self,
        remote: &RemoteFile,
        fetch: impl Fn(&File, &Path) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let (blobs, prefix) = (self.folder.join("blobs"), format!("{}.", remote.etag));
        let entries = fs::read_dir(&blobs).map_err(at(&blobs))?.flatten();
        let earlier = entries.filter(|entry| {
            entry
                .file_name()
                .to_str()
                .is_some_and(|it| it.starts_with(&prefix) && it.ends_with(".incomplete"))
        });
        let earlier = Vec::from_iter(earlier.map(|entry| entry.path()));
        let partial =
            new_file(Builder::new().prefix(&prefix).suffix(PARTIAL).disable_cleanup(true), &blobs)?;
        let (mut file, path) = (partial.as_file(), partial.path());

        // A copy, because whoever began it may still be writing.
        let longest = earlier.iter().max_by_key(|path| path.metadata().map_or(0, |it| it.len()));
        if let Some(mut longest) = longest.and_then(|path| File::open(path).ok()) {
            io::copy(&mut longest, &mut file).map_err(at(path))?;
        }
        let is_left = |path: &&PathBuf| {
            path.to_string_lossy().ends_with(PARTIAL) || age(path) > Some(ABANDONED_AFTER)
        };
        earlier.iter().filter(is_left).for_each(|path| _ = fs::remove_file(path));

        let finish = |()| {
            file.sync_all().and_then(|()| fs::rename(path, self.blob(remote))).map_err(at(path))
        };
        match fetch(file, path).and_then(finish) {
            Err(Error::Io { .. }) if !path.exists() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub(crate) fn has_blob(&self, remote: &RemoteFile) -> bool {
        self.blob(remote).exists()
    }

    /// Gives a blob its name in a snapshot.
    pub(crate) fn link(&self, file: &str, remote: &RemoteFile) -> Result<PathBuf, Error> {
        let link = self.snapshot(&remote.commit).join(file);
        if !link.exists() {
            create_parent(&link)?;
            let up = "../".repeat(1 + Path::new(file).components().count());
            let make = |path: &Path| {
                std::os::unix::fs::symlink(format!("{up}blobs/{}", remote.etag), path)
                    .or_else(|_| fs::hard_link(self.blob(remote), path))
            };
            // By a rename, because other processes make the same, and a dead link may be in the way.
            let draft = Builder::new().make_in(&self.folder, make).map_err(at(&link))?;
            draft.persist(&link).map_err(|failed| at(&link)(failed.error))?;
        }
        Ok(link)
    }

    fn blob(&self, remote: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(&remote.etag)
    }

    fn absence_mark(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(at(parent)))
}

/// The crate's own way to create it would keep a shared cache's other users from reading it.
fn new_file(name: &Builder, folder: &Path) -> Result<NamedTempFile, Error> {
    let create = |path: &Path| File::options().create_new(true).read(true).append(true).open(path);
    name.make_in(folder, create).map_err(at(folder))
}
