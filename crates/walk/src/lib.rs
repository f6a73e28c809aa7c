//! Lists the files in folders of data, at any depth.
//!
//! Links are followed, but a folder is visited once however many paths lead to it. Hidden files and
//! folders are left out, and so are the thumbnails and bins that a NAS keeps beside the data.
//!
//! ```
//! let mut walker = convoy_walk::Walker::default();
//! let files = walker.files_in("src".as_ref());
//! assert!(files[0].0.ends_with("lib.rs") && walker.hidden().is_empty());
//! assert!(walker.files_in("./src".as_ref()).is_empty() && walker.repeated().len() == 1);
//! ```

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, FileType};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Synology's, which are hidden only in its own interface.
const OF_A_NAS: [&str; 3] = ["@eaDir", "#recycle", "#snapshot"];

/// Remembers the folders that it has visited.
#[derive(Debug, Default)]
pub struct Walker {
    /// Each one's device and inode.
    visited: HashSet<(u64, u64)>,
    asked_for: HashSet<PathBuf>,
    hidden: Vec<PathBuf>,
    repeated: Vec<PathBuf>,
}

impl Walker {
    /// All below `folder` that is no folder, ordered by path, with its type behind any link. A
    /// folder that cannot be read is listed with its error, and so is a link that leads nowhere.
    ///
    /// Giving the very same path twice is no accident, so that lists its files again.
    pub fn files_in(&mut self, folder: &Path) -> Vec<(PathBuf, io::Result<FileType>)> {
        if !self.asked_for.insert(folder.to_owned()) {
            return Self::default().files_in(folder);
        }
        // Links wait for all real folders, so that a file is listed by its real path.
        let (mut waiting, mut files) = (BTreeSet::from([(false, folder.to_owned())]), Vec::new());
        while let Some((_, folder)) = waiting.pop_first() {
            let entries = self.entries(&folder).map_err(|error| files.push((folder, Err(error))));
            for (path, kind) in entries.unwrap_or_default() {
                let target = if kind.is_symlink() {
                    path.metadata().map(|it| it.file_type())
                } else {
                    Ok(kind)
                };
                match target {
                    Ok(target) if target.is_dir() => _ = waiting.insert((kind.is_symlink(), path)),
                    target => files.push((path, target)),
                }
            }
        }
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        files
    }

    /// The hidden files and folders that were left out.
    pub fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// The paths that led to a folder which had been visited already.
    pub fn repeated(&self) -> &[PathBuf] {
        &self.repeated
    }

    fn entries(&mut self, folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
        let (metadata, mut entries) = (folder.metadata()?, Vec::new());
        if !self.visited.insert((metadata.dev(), metadata.ino())) {
            self.repeated.push(folder.to_owned());
            return Ok(entries);
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b".") || OF_A_NAS.iter().any(|it| name == *it) {
                self.hidden.push(entry.path());
            } else {
                entries.push((entry.path(), entry.file_type()?));
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_folder_is_visited_once_by_its_real_path() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name: &str| root.path().join(name);
        for name in ["v1/a", "v1/@eaDir/a", ".git/config", ".b", "z"] {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), "").unwrap();
        }
        // 29 levels with two links each give 2²⁹ paths.
        for level in 0..30 {
            let folder = outside.path().join(level.to_string());
            fs::create_dir(&folder).unwrap();
            for name in ["x", "y"].into_iter().filter(|_| level > 0) {
                symlink(format!("../{}", level - 1), folder.join(name)).unwrap();
            }
        }
        symlink(outside.path().join("29"), path("nested")).unwrap();
        for (target, name) in [("v1", "latest"), ("..", "v1/up"), ("z", "same"), ("none", "dead")] {
            symlink(target, path(name)).unwrap();
        }
        let mut walker = Walker::default();
        let files =
            Vec::from_iter(walker.files_in(root.path()).into_iter().map(|it| (it.0, it.1.is_ok())));
        let expected = [("dead", false), ("same", true), ("v1/a", true), ("z", true)];
        assert_eq!(files, expected.map(|(name, is_readable)| (path(name), is_readable)));
        assert_eq!((walker.hidden().len(), walker.repeated().len()), (3, 2 + 29));
        assert!(walker.files_in(&path("latest")).is_empty());
        assert_eq!(walker.files_in(root.path()).len(), expected.len());
    }
}
