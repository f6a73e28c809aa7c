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

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::io;
use std::ops::ControlFlow;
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
        let mut files = Vec::new();
        _ = self.visit(folder, |path, kind| {
            files.push((path, kind));
            ControlFlow::Continue(())
        });
        files
    }

    /// Like [`Walker::files_in`], but `take` gets each file as soon as its own folder has been read,
    /// until it breaks.
    pub fn visit(
        &mut self,
        folder: &Path,
        mut take: impl FnMut(PathBuf, io::Result<FileType>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !self.asked_for.insert(folder.to_owned()) {
            return Self::default().visit(folder, take);
        }
        // The real paths of the folder, and of the links that were followed out of it.
        let mut roots = HashSet::from_iter(folder.canonicalize());
        // The next is last.
        let mut waiting = vec![(folder.to_owned(), None::<FileType>)];
        while let Some((path, kind)) = waiting.pop() {
            let is_link = kind.is_some_and(|kind| kind.is_symlink());
            let own = kind.filter(|_| !is_link);
            match own.map_or_else(|| path.metadata().map(|it| it.file_type()), Ok) {
                Ok(target) if kind.is_some() && !target.is_dir() => take(path, Ok(target))?,
                Ok(_) if is_link && !leads_out(&path, &mut roots) => self.repeated.push(path),
                target => match target.and_then(|_| self.entries(&path)) {
                    Ok(entries) => {
                        waiting.extend(entries.into_iter().rev().map(|it| (it.0, Some(it.1))));
                    }
                    Err(error) => take(path, Err(error))?,
                },
            }
        }
        ControlFlow::Continue(())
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
            if is_hidden(&entry.file_name()) {
                self.hidden.push(entry.path());
            } else {
                entries.push((entry.path(), entry.file_type()?));
            }
        }
        // They differ only in their names, whose bytes compare far faster than paths do.
        entries.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
        Ok(entries)
    }
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || OF_A_NAS.iter().any(|it| name == *it)
}

/// Whether a `link`'s folder is not reached from the `roots` anyway, by its real path. It is then
/// added to them.
fn leads_out(link: &Path, roots: &mut HashSet<PathBuf>) -> bool {
    let Ok(target) = link.canonicalize() else { return true };
    for folder in target.ancestors() {
        if roots.contains(folder) {
            return false;
        } else if folder.file_name().is_some_and(is_hidden) {
            break;
        }
    }
    roots.insert(target)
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

    #[test]
    fn a_link_is_the_way_into_a_hidden_folder() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(".store/v1")).unwrap();
        fs::write(root.path().join(".store/v1/a"), "").unwrap();
        symlink(".store/v1", root.path().join("data")).unwrap();
        assert_eq!(Walker::default().files_in(root.path())[0].0, root.path().join("data/a"));
    }

    #[test]
    fn a_file_is_given_before_later_folders_are_read() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        ["a", "b"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
        fs::write(path("a/first"), "").unwrap();
        let mut seen = Vec::new();
        _ = Walker::default().visit(root.path(), |file, _| {
            fs::write(path("b/late"), "").unwrap();
            seen.push(file);
            ControlFlow::Continue(())
        });
        assert_eq!(seen, [path("a/first"), path("b/late")]);
    }
}
