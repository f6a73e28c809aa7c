//! A list of images that grows while a job works through it.

use std::collections::VecDeque;
use std::io::{BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::search::{Listed, Skipped};
use crate::{Error, ImageError, Images};

/// Text with an image's path on each line.
pub struct PathList {
    name: PathBuf,
    text: Box<dyn Read + Send>,
}

impl PathList {
    /// `name` is for errors.
    pub fn new(name: impl Into<PathBuf>, text: impl Read + Send + 'static) -> Self {
        Self { name: name.into(), text: Box::new(text) }
    }
}

impl std::fmt::Debug for PathList {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("PathList").field(&self.name).finish()
    }
}

/// The images of a job, which a thread of its own is still looking for.
#[derive(Debug)]
pub struct Listing {
    /// Paths that every host must have.
    pub(crate) roots: Vec<PathBuf>,
    ahead: VecDeque<Listed>,
    found: Receiver<Found>,
    /// Once all have arrived.
    skipped: Option<Skipped>,
    total: Arc<OnceLock<usize>>,
}

#[derive(Debug)]
enum Found {
    Image(Listed),
    End(Box<Result<Skipped, Error>>),
}

impl Listing {
    /// Begins to search the `paths` as [`Images::find`] does, and then to read the `list`. A folder in
    /// that is not searched, and fails in its turn.
    pub fn start(paths: Vec<PathBuf>, list: Option<PathList>) -> Result<Self, Error> {
        let roots = Vec::from_iter(paths.iter().filter(|path| path.exists()).cloned());
        let ((sender, found), total) = (mpsc::channel(), Arc::<OnceLock<usize>>::default());
        let own_total = Arc::clone(&total);
        // It is never joined, because the list may be a pipe that does not end.
        let search = move || {
            let outcome = find_all(&paths, list, &sender).map(|(count, skipped)| {
                own_total.get_or_init(|| count);
                skipped
            });
            _ = sender.send(Found::End(outcome.into()));
        };
        thread::Builder::new().spawn(search).map_err(Error::Thread)?;
        Ok(Self { roots, ahead: VecDeque::new(), found, skipped: None, total })
    }

    pub(crate) fn of(images: &Images) -> Self {
        let listed = |(index, path): (usize, &PathBuf)| Listed {
            path: path.as_path().into(),
            problem: images.problem(index).cloned(),
        };
        Self {
            roots: images.roots.clone(),
            ahead: images.paths().iter().enumerate().map(listed).collect(),
            found: mpsc::channel().1,
            skipped: Some(Skipped::default()),
            total: Arc::new(images.paths().len().into()),
        }
    }

    /// Waits for the next `count` images, or for all. Each has its problem, if it could not be listed.
    pub fn look_ahead(&mut self, count: usize) -> Result<Vec<(&Path, Option<&ImageError>)>, Error> {
        while self.ahead.len() < count && self.skipped.is_none() {
            self.accept(self.found.recv().expect("the thread says when it ends"))?;
        }
        let ahead = self.ahead.iter().take(count);
        Ok(ahead.map(|listed| (&*listed.path, listed.problem.as_ref())).collect())
    }

    /// It is set once the search has ended, however far the job has come.
    pub fn total(&self) -> Arc<OnceLock<usize>> {
        Arc::clone(&self.total)
    }

    /// It is known once the job, or a look ahead, has reached the end.
    pub fn skipped(&self) -> Option<&Skipped> {
        self.skipped.as_ref()
    }

    /// How many can be taken without waiting. It stops looking once there are `enough`.
    pub(crate) fn ready(&mut self, enough: usize) -> Result<usize, Error> {
        while self.ahead.len() < enough && self.skipped.is_none() {
            match self.found.try_recv() {
                Err(TryRecvError::Empty) => break,
                found => self.accept(found.expect("the thread says when it ends"))?,
            }
        }
        Ok(self.ahead.len())
    }

    pub(crate) fn take(&mut self, count: usize) -> impl Iterator<Item = Listed> {
        self.ahead.drain(..count)
    }

    fn accept(&mut self, found: Found) -> Result<(), Error> {
        match found {
            Found::Image(listed) => self.ahead.push_back(listed),
            Found::End(outcome) => {
                self.skipped = Some(Skipped::default());
                self.skipped = Some((*outcome)?);
            }
        }
        Ok(())
    }
}

/// It stops early if nobody listens any more.
fn find_all(
    paths: &[PathBuf],
    list: Option<PathList>,
    sender: &Sender<Found>,
) -> Result<(usize, Skipped), Error> {
    let (mut skipped, mut count) = (Skipped::default(), 0);
    let mut send = |listed| {
        count += 1;
        sender.send(Found::Image(listed)).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    };
    _ = paths.iter().try_for_each(|path| skipped.search(path, &mut send));
    if let Some(PathList { name, text }) = list {
        for line in text::Lines::new(BufReader::new(text)) {
            let line = line.map_err(|error| Error::file(&name, error))?;
            if send(Listed { path: Path::new(&line.text).into(), problem: None }).is_break() {
                break;
            }
        }
    }
    Ok((count, skipped))
}
