//! Finds the images under some paths.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use walk::Walker;

use super::kind::{has_image_extension, read_start, recognise};
use crate::ImageError;

/// A path that gets a row.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub path: Box<Path>,
    /// Why it could not even be listed.
    pub problem: Option<ImageError>,
}

/// What a search of folders has left out.
#[derive(Debug, Default)]
pub struct Skipped {
    passed_over: usize,
    walker: Walker,
}

impl Skipped {
    /// The number of files that are no images.
    pub fn passed_over(&self) -> usize {
        self.passed_over
    }

    /// The hidden files and folders, and a NAS's thumbnails.
    pub fn hidden(&self) -> &[PathBuf] {
        self.walker.hidden()
    }

    /// The paths that led to a folder which had been listed already.
    pub fn repeated(&self) -> &[PathBuf] {
        self.walker.repeated()
    }

    /// Gives `take` a file, or a folder's images, until that breaks.
    pub(crate) fn search(
        &mut self,
        path: &Path,
        mut take: impl FnMut(Listed) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut take = |path: PathBuf, problem| take(Listed { path: path.into(), problem });
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => {}
            other => return take(path.to_owned(), other.err().map(ImageError::new)),
        }
        self.walker.visit(path, |path, kind| match kind {
            Ok(kind) if kind.is_file() && is_image(&path) => take(path, None),
            Err(error) if path.exists() || has_image_extension(&path) => {
                take(path, Some(ImageError::new(error)))
            }
            _ => {
                self.passed_over += 1;
                ControlFlow::Continue(())
            }
        })
    }
}

/// A whole list for a job to work through. A [`Listing`](crate::Listing) lets the job begin sooner.
#[derive(Debug, Default)]
pub struct Images {
    /// Those of the paths given that exist.
    pub(crate) roots: Vec<PathBuf>,
    paths: Vec<PathBuf>,
    /// By index, the entries that could not even be listed.
    problems: BTreeMap<usize, ImageError>,
    skipped: Skipped,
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
            images.roots.extend(path.exists().then(|| path.to_owned()));
            _ = images.skipped.search(path, |Listed { path, problem }| {
                images.problems.extend(problem.map(|problem| (images.paths.len(), problem)));
                images.paths.push(path.into());
                ControlFlow::Continue(())
            });
        }
        images
    }

    /// In the order of the results.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The number of files in the folders that are no images.
    pub fn passed_over(&self) -> usize {
        self.skipped.passed_over()
    }

    /// The hidden files and folders that were left out, and a NAS's thumbnails.
    pub fn hidden(&self) -> &[PathBuf] {
        self.skipped.hidden()
    }

    /// The paths that led to a folder which had been listed already.
    pub fn repeated(&self) -> &[PathBuf] {
        self.skipped.repeated()
    }

    /// Why the path at `index` could not be listed, if it could not.
    pub fn problem(&self, index: usize) -> Option<&ImageError> {
        self.problems.get(&index)
    }
}

/// The name decides where it can, because opening a million files would take long.
fn is_image(path: &Path) -> bool {
    let start = || File::open(path).and_then(|file| read_start(&file));
    has_image_extension(path) || start().is_ok_and(|start| recognise(&start).is_some())
}
