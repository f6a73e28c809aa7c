//! Finds the images under some paths.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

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
}

impl Images {
    /// Lists each file that is given, and the images at any depth in each folder, ordered by name.
    ///
    /// A file in a folder is listed if its extension or its content is an image's. Links are
    /// followed, but not in circles. A path that cannot be read is listed too, and fails in its
    /// turn.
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

    /// Why the path at `index` could not be listed, if it could not.
    pub fn problem(&self, index: usize) -> Option<&ImageError> {
        self.problems.get(&index)
    }

    fn add_folder(&mut self, folder: &Path) {
        let mut found = Vec::new();
        for entry in WalkDir::new(folder).follow_links(true) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if is_image(&entry) => found.push((entry.into_path(), None)),
                Ok(_) => self.passed_over += 1,
                Err(error) => match (error.path().unwrap_or(folder), error.io_error()) {
                    // A circle, whose images are listed already.
                    (_, None) => {}
                    (path, _) if !path.exists() && !has_image_extension(path) => {
                        self.passed_over += 1;
                    }
                    (path, Some(error)) => {
                        found.push((path.to_owned(), Some(ImageError::new(error))));
                    }
                },
            }
        }
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found.into_iter().for_each(|(path, problem)| self.add(path, problem));
    }

    fn add(&mut self, path: PathBuf, problem: Option<ImageError>) {
        self.problems.extend(problem.map(|problem| (self.paths.len(), problem)));
        self.paths.push(path);
    }
}

/// The name decides where it can, because opening a million files would delay the start.
fn is_image(entry: &DirEntry) -> bool {
    let holds_one = || {
        let start = File::open(entry.path()).and_then(|file| read_start(&file));
        start.is_ok_and(|start| recognise(&start).is_some())
    };
    // macOS leaves `._photo.jpg` beside `photo.jpg`, with its attributes.
    let may_be_companion = entry.file_name().as_encoded_bytes().starts_with(b"._");
    entry.file_type().is_file()
        && (has_image_extension(entry.path()) && !may_be_companion || holds_one())
}
