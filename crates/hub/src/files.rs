//! Finds one model's files, downloading those that are missing.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::cache::Cache;
use crate::client::{Answer, Client};
use crate::{Error, Hub};

/// After this, the hub is asked again whether the model has gained a file that it can do without.
const ABSENCE_HOLDS: Duration = Duration::from_secs(3600);

/// The files of one model. It displays as the folder or the name.
pub struct ModelFiles {
    place: Place,
    /// By name.
    found: Mutex<BTreeMap<String, PathBuf>>,
}

enum Place {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

struct Repository {
    hub: Hub,
    name: String,
    cache: Cache,
    /// All files come from one commit, whatever other processes do to the cache meanwhile.
    commit: Mutex<Option<String>>,
}

impl ModelFiles {
    /// The files in `folder`.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { place: Place::Folder(folder.into()), found: Mutex::default() }
    }

    pub(crate) fn on_hub(hub: Hub, name: &str) -> Self {
        let (cache, commit) = (Cache::new(&hub.cache, name), Mutex::default());
        let repository = Repository { hub, name: name.to_owned(), cache, commit };
        Self { place: Place::Hub(repository.into()), found: Mutex::default() }
    }

    /// The path of `file` if it is on disk already.
    pub fn local(&self, file: &str) -> Option<PathBuf> {
        let folder = match &self.place {
            Place::Folder(folder) => folder.clone(),
            Place::Hub(repository) => repository.cache.snapshot(&repository.commit()?),
        };
        let path = Some(folder.join(file)).filter(|path| stays_inside(file) && path.exists())?;
        locked(&self.found).insert(file.to_owned(), path.clone());
        Some(path)
    }

    /// The path of `file`, downloaded if need be, or `None` if the model has no such file. That
    /// answer is kept for an hour.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        self.get(file, false)
    }

    /// Like [`ModelFiles::find`], for a file that the model must have. The hub is always asked for
    /// one that is missing.
    pub fn require(&self, file: &str) -> Result<PathBuf, Error> {
        let offline = matches!(&self.place, Place::Hub(repository) if repository.hub.offline);
        let missing = || Error::NoSuchFile { model: self.to_string(), file: file.into(), offline };
        self.get(file, true)?.ok_or_else(missing)
    }

    /// Up to `len` bytes of the start of a file that would have to be downloaded, to see whether that is worth
    /// it. They are not checked or kept. There are none after any trouble, which the download then reports.
    pub fn preview(&self, file: &str, len: u64) -> Option<Vec<u8>> {
        let Place::Hub(repository) = &self.place else { return None };
        if repository.hub.offline || !stays_inside(file) || self.local(file).is_some() {
            return None;
        }
        let revision = repository.commit().unwrap_or("main".into());
        Client::new(&repository.hub, &repository.name).ok()?.peek(&revision, file, len)
    }

    /// Every path that has been given out so far.
    pub fn found(&self) -> Vec<PathBuf> {
        locked(&self.found).values().cloned().collect()
    }

    fn get(&self, file: &str, is_required: bool) -> Result<Option<PathBuf>, Error> {
        match (self.local(file), &self.place) {
            (None, Place::Hub(repository)) if !repository.hub.offline && stays_inside(file) => {
                let in_use = Vec::from_iter(locked(&self.found).keys().cloned());
                repository.download(file, is_required, &in_use).map(|()| self.local(file))
            }
            (path, _) => Ok(path),
        }
    }
}

/// A model's own files can name others, so a name is not trusted.
fn stays_inside(file: &str) -> bool {
    !file.is_empty() && Path::new(file).components().all(|c| matches!(c, Component::Normal(_)))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Repository {
    fn commit(&self) -> Option<String> {
        let mut commit = locked(&self.commit);
        *commit = commit.take().or_else(|| self.cache.commit());
        commit.clone()
    }

    /// From the cached commit if that has it, and else from the latest, if that has.
    fn download(&self, file: &str, is_required: bool, in_use: &[String]) -> Result<(), Error> {
        let (Self { hub, name, cache, .. }, cached) = (self, self.commit());
        let absent_for = cached.as_ref().and_then(|commit| cache.known_absent_for(commit, file));
        if !is_required && absent_for.is_some_and(|time| time < ABSENCE_HOLDS) {
            return Ok(());
        }
        let client = Client::new(hub, name)?;
        let answer = match (&cached, absent_for) {
            // A cached model must go on working without the network.
            (_, Some(_)) if !is_required => {
                let answer = client.describe_quickly("main", file);
                answer.filter(|it| matches!(it, Answer::Found(_))).unwrap_or(Answer::Absent)
            }
            (Some(commit), None) => match client.describe(commit, file)? {
                Answer::Absent => client.describe("main", file)?,
                answer => answer,
            },
            _ => client.describe("main", file)?,
        };
        let remote = match answer {
            Answer::Found(remote) => remote,
            Answer::Refused(status) => return Err(Error::Refused { name: name.clone(), status }),
            Answer::Absent => {
                cached.inspect(|commit| cache.note_absent(commit, file));
                return Ok(());
            }
        };
        cache.add(file, &remote, |partial, path| client.fetch(file, &remote, partial, path))?;
        if cached.as_ref() == Some(&remote.commit) {
            return Ok(());
        }
        let changed =
            cached.map(|old| self.carry_over(&client, &old, &remote.commit)).transpose()?;
        cache.set_commit(&remote.commit)?;
        *locked(&self.commit) = Some(remote.commit);
        match changed.iter().flatten().any(|file| in_use.contains(file)) {
            true => Err(Error::Changed(name.clone())),
            false => Ok(()),
        }
    }

    /// Keeps the files that are the same in the `new` commit usable offline, and returns the others.
    fn carry_over(&self, client: &Client, old: &str, new: &str) -> Result<Vec<String>, Error> {
        let mut changed = Vec::new();
        for file in self.cache.files(old) {
            let before = self.cache.snapshot(old).join(&file).canonicalize().ok();
            let after = match client.describe(new, &file)? {
                Answer::Found(remote) if self.cache.has_blob(&remote) => {
                    self.cache.link(&file, &remote)?.canonicalize().ok()
                }
                _ => None,
            };
            changed.extend((before != after).then_some(file));
        }
        Ok(changed)
    }
}

impl fmt::Display for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            Place::Folder(folder) => folder.display().fmt(f),
            Place::Hub(repository) => repository.name.fmt(f),
        }
    }
}

impl fmt::Debug for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ModelFiles({self})")
    }
}
