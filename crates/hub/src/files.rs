//! Finds one model's files, downloading those that are missing.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::cache::Cache;
use crate::client::{Answer, Client};
use crate::{Error, Hub};

/// The files of one model. It displays as the folder or the name.
pub struct ModelFiles(Place);

enum Place {
    Folder(PathBuf),
    Hub { hub: Hub, name: String, cache: Cache },
}

impl ModelFiles {
    /// The files in `folder`.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self(Place::Folder(folder.into()))
    }

    pub(crate) fn on_hub(hub: Hub, name: &str) -> Self {
        Self(Place::Hub { cache: Cache::new(&hub.cache, name), hub, name: name.to_owned() })
    }

    /// The path of `file` if it is on disk already.
    pub fn local(&self, file: &str) -> Option<PathBuf> {
        let folder = match &self.0 {
            Place::Folder(folder) => folder.clone(),
            Place::Hub { cache, .. } => cache.snapshot(&cache.commit()?),
        };
        Some(folder.join(file)).filter(|path| stays_inside(file) && path.exists())
    }

    /// The path of `file`, downloaded if need be, or `None` if the model has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        match (self.local(file), &self.0) {
            (None, Place::Hub { hub, name, cache }) if !hub.offline && stays_inside(file) => {
                download(hub, name, cache, file)
            }
            (path, _) => Ok(path),
        }
    }

    /// Like [`ModelFiles::find`], for a file that the model must have.
    pub fn require(&self, file: &str) -> Result<PathBuf, Error> {
        let offline = matches!(&self.0, Place::Hub { hub, .. } if hub.offline);
        let missing = || Error::NoSuchFile { model: self.to_string(), file: file.into(), offline };
        self.find(file)?.ok_or_else(missing)
    }
}

/// A model's own files can name others, so a name is not trusted.
fn stays_inside(file: &str) -> bool {
    !file.is_empty() && Path::new(file).components().all(|c| matches!(c, Component::Normal(_)))
}

/// All of a model's files come from the commit that the first one came from.
fn download(hub: &Hub, name: &str, cache: &Cache, file: &str) -> Result<Option<PathBuf>, Error> {
    let commit = cache.commit();
    if commit.as_ref().is_some_and(|commit| cache.is_known_absent(commit, file)) {
        return Ok(None);
    }
    let client = Client::new(hub, name, commit.as_deref().unwrap_or("main"), file);
    let remote = match client.describe()? {
        Answer::Found(remote) => remote,
        Answer::Refused(status) => return Err(Error::Refused { name: name.to_owned(), status }),
        Answer::Absent => {
            commit.inspect(|commit| cache.note_absent(commit, file));
            return Ok(None);
        }
    };
    cache.add(file, &remote, |partial, path| client.fetch(&remote, partial, path)).map(Some)
}

impl fmt::Display for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Place::Folder(folder) => folder.display().fmt(f),
            Place::Hub { name, .. } => name.fmt(f),
        }
    }
}

impl fmt::Debug for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ModelFiles({self})")
    }
}
