//! From the paths that the user gives to the parts that each rank reads.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use comm::{Comm, Rank, Reduction};
use walk::Walker;

use super::caveat::{Caveat, CaveatKind, Caveats};
use super::spool::Dealing;
use super::stream::is_standard_input;
use super::{Part, TextFile, share};
use crate::layout::Roles;
use crate::{Error, Options, Role, agreement};

/// One rank's share of the text.
pub(crate) struct Corpus {
    pub parts: Vec<Part>,
    /// The whole text, if every rank can read any of it.
    pub files: Option<Vec<TextFile>>,
    /// In all files of records.
    pub skipped_lines: u64,
    /// Those of all ranks, on rank 0.
    pub caveats: Vec<Caveat>,
}

impl Corpus {
    /// Collective.
    pub fn open(
        comm: &Comm,
        roles: &Roles,
        paths: &[&Path],
        options: &Options,
    ) -> Result<Self, Error> {
        let role = roles.of(comm.rank());
        // Where all ranks list the same files, one speaks for them.
        let speaks = role != Role::Fused || comm.rank() == Rank::ROOT;
        let mut listing = Listing {
            options,
            walker: Walker::default(),
            caveats: speaks.then(Caveats::default),
            files: Vec::new(),
        };
        let (mut parts, dealing) = match role {
            Role::Fused => shared_by_all(comm, paths, &mut listing)?,
            // A launcher gives standard input to rank 0 alone.
            Role::Dispatcher => {
                let file = paths.iter().position(|path| is_standard_input(path));
                let for_file = |file| Dealing {
                    streams: vec!["-".into()],
                    receivers: vec![roles.stage(Role::Tokenizer(file))],
                };
                (Vec::new(), file.map(for_file).unwrap_or_default())
            }
            Role::Tokenizer(file) if !is_standard_input(paths[file]) => {
                let (plain, streams) = match is_pipe(paths[file]) {
                    true => (Vec::new(), vec![paths[file].into()]),
                    false => listing.add(paths[file]).map(|()| listing.sort_out())?,
                };
                (share(&plain, 0, 1)?, Dealing { streams, receivers: vec![comm.rank()] })
            }
            _ => Default::default(),
        };
        let files = std::mem::take(&mut listing.files);
        let mut caveats = listing.into_caveats();
        let (spool, skipped_lines) = dealing.deal(comm, options, &mut caveats)?;
        parts.extend(share(spool.as_slice(), 0, 1)?);
        let mut spools = [u64::from(spool.is_some())];
        comm.all_reduce(Reduction::Sum, &mut spools)?;
        let files = (role == Role::Fused && spools == [0]).then_some(files);
        Ok(Self { parts, files, skipped_lines, caveats: caveats.gather(comm)? })
    }
}

/// Rank 0 reads the pipes, and the ranks take turns on the other streams. The `listing` keeps the
/// plain files. Collective.
fn shared_by_all(
    comm: &Comm,
    paths: &[&Path],
    listing: &mut Listing,
) -> Result<(Vec<Part>, Dealing), Error> {
    let mut are_pipes = Vec::from_iter(paths.iter().map(|path| u8::from(is_pipe(path))));
    comm.broadcast(Rank::ROOT, &mut are_pipes)?;
    let mut own = Vec::new();
    for (&path, is_pipe) in paths.iter().zip(are_pipes) {
        match is_pipe {
            0 => listing.add(path)?,
            _ => own.extend((comm.rank() == Rank::ROOT).then(|| path.to_owned())),
        }
    }
    agreement::check_lengths(comm, &listing.files)?;
    let (plain, streams) = listing.sort_out();
    own.extend(streams.into_iter().skip(comm.rank().0).step_by(comm.size()));
    let parts = share(&plain, comm.rank().0, comm.size())?;
    listing.files = plain;
    Ok((parts, Dealing { streams: own, receivers: comm.ranks().collect() }))
}

fn is_pipe(path: &Path) -> bool {
    is_standard_input(path) || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

struct Listing<'a> {
    options: &'a Options,
    walker: Walker,
    caveats: Option<Caveats>,
    files: Vec<TextFile>,
}

impl Listing<'_> {
    /// The file itself, or those at any depth in a folder.
    fn add(&mut self, path: &Path) -> Result<(), Error> {
        if !path.is_dir() {
            return self.add_file(path).map_err(|error| Error::file(path, error));
        }
        let counts = |listing: &Self| (listing.files.len(), listing.walker.repeated().len());
        let before = counts(self);
        for (file, kind) in self.walker.files_in(path) {
            match kind.and_then(|kind| if kind.is_file() { self.add_file(&file) } else { Ok(()) }) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.caveats.iter_mut().for_each(|it| it.add(CaveatKind::Binary, &file));
                }
                outcome => outcome.map_err(|error| Error::file(&file, error))?,
            }
        }
        if counts(self) == before {
            Err(Error::file(path, "this folder holds no files of text"))
        } else {
            Ok(())
        }
    }

    fn add_file(&mut self, path: &Path) -> std::io::Result<()> {
        let (file, opening) = TextFile::inspect(path)?;
        // A stream is looked at when it is read.
        if !self.is_stream(&file) {
            self.caveats.iter_mut().for_each(|it| it.look_at(path, &opening, self.options));
        }
        self.files.push(file);
        Ok(())
    }

    fn is_stream(&self, file: &TextFile) -> bool {
        self.options.text_field.is_some() || file.is_packed
    }

    /// Into those that can be read from any place, and the paths of the others.
    fn sort_out(&mut self) -> (Vec<TextFile>, Vec<PathBuf>) {
        let files = std::mem::take(&mut self.files).into_iter();
        let (streams, plain): (Vec<_>, _) = files.partition(|file| self.is_stream(file));
        (plain, streams.into_iter().map(|file| file.path).collect())
    }

    fn into_caveats(self) -> Caveats {
        let Some(mut caveats) = self.caveats else { return Caveats::default() };
        self.walker.hidden().iter().for_each(|path| caveats.add(CaveatKind::Hidden, path));
        self.walker.repeated().iter().for_each(|path| caveats.add(CaveatKind::Repeated, path));
        caveats
    }
}
