//! Finds the images under some paths.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use walk::Walker;

use super::kind::{has_image_extension, read_start, recognise};
use crate::ImageError;

/// The list that a job works through.
#[derive(Debug, Default)]
pub struct Images {
    /// Those of the paths given that exist.
    pub(crate) roots: Vec<PathBuf>,
    paths: Vec<PathBuf>,
    /// By index, the entries that could not even be listed.
    problems: BTreeMap<usize, ImageError>,
    passed_over: usize,
    walker: Walker,
}

impl Images {
    /// Lists each file that is given, and the images at any depth in each folder, ordered by name.
    ///
    /// A file in a folder is listed if its extension or its content is an image's. Links are
    /// followed, but each folder is visited once, and what is hidden is left out. A path that cannot
    /// be read is listed too, and fails in its turn.
    pub fn find(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut images = Self::default();
        for path in paths {
            let path = path.as_ref();
            let metadata = fs::metadata(path);
            images.roots.extend(metadata.is_ok().then(|| path.to_owned()));
            match metadata {
                Ok(metadata) if metadata.is_dir() => images.add_folder(path),
                other => images.add(path.to_owned(), other.err().map(ImageError::new)),
            }
        }
        images
    }

    /// In the order of the results.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The number of files in the folders that are no images.
    pub fn passed_over(&self) -> usize {
        self.passed_over
    }

    /// The hidden files and folders that were left out, and a NAS's thumbnails.
    pub fn hidden(&self) -> &[PathBuf] {
        self.walker.hidden()
    }

    /// The paths that led to a folder which had been listed already.
    pub fn repeated(&self) -> &[PathBuf] {
        self.walker.repeated()
    }

    /// Why the path at `index` could not be listed, if it could not.
    pub fn problem(&self, index: usize) -> Option<&ImageError> {
        self.problems.get(&index)
    }

    fn add_folder(&mut self, folder: &Path) {
        for (path, kind) in self.walker.files_in(folder) {
            match kind {
                Ok(kind) if kind.is_file() && is_image(&path) => self.add(path, None),
                Err(error) if path.exists() || has_image_extension(&path) => {
                    self.add(path, Some(ImageError::new(error)));
                }
                _ => self.passed_over += 1,
            }
        }
    }

    fn add(&mut self, path: PathBuf, problem: Option<ImageError>) {
        self.problems.extend(problem.map(|problem| (self.paths.len(), problem)));
        self.paths.push(path);
    }
}

/// The name decides where it can, because opening a million files would delay the start.
fn is_image(path: &Path) -> bool {
    let start = || File::open(path).and_then(|file| read_start(&file));
    has_image_extension(path) || start().is_ok_and(|start| recognise(&start).is_some())
}
