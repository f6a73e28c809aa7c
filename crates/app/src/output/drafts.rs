//! The drafts that have a name, as on NFS. A process that is about to be ended runs no destructors.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn note(name: &Path) {
    let mut names = names();
    names.retain(|name| name.exists());
    names.push(name.to_owned());
}

pub fn remove_drafts() {
    names().drain(..).for_each(|name| _ = std::fs::remove_file(name));
}

fn names() -> MutexGuard<'static, Vec<PathBuf>> {
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}
