//! From the paths that the user gives to the parts that each rank reads.

use std::path::{Path, PathBuf};

use comm::{Comm, Rank};
use walkdir::WalkDir;

use super::spool::Dealing;
use super::stream::is_standard_input;
use super::{Part, TextFile, share};
use crate::layout::Roles;
use crate::{Error, Role, agreement};

/// One rank's share of the text.
pub(crate) struct Corpus {
    pub parts: Vec<Part>,
    /// In all files of JSON Lines.
    pub skipped_lines: u64,
}

impl Corpus {
    /// With a `field`, the files are JSON Lines. Collective.
    pub fn open(
        comm: &Comm,
        roles: &Roles,
        paths: &[&Path],
        field: Option<&str>,
    ) -> Result<Self, Error> {
        let (mut parts, dealing) = match roles.of(comm.rank()) {
            Role::Fused => shared_by_all(comm, paths, field.is_some())?,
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
                    false => sort_out(files_in(paths[file])?, field.is_some()),
                };
                (share(&plain, 0, 1)?, Dealing { streams, receivers: vec![comm.rank()] })
            }
            _ => Default::default(),
        };
        let (spool, skipped_lines) = dealing.deal(comm, field)?;
        parts.extend(share(spool.as_slice(), 0, 1)?);
        Ok(Self { parts, skipped_lines })
    }
}

/// Rank 0 reads the pipes, and the ranks take turns on the other streams. Collective.
fn shared_by_all(
    comm: &Comm,
    paths: &[&Path],
    is_json: bool,
) -> Result<(Vec<Part>, Dealing), Error> {
    let mut are_pipes = Vec::from_iter(paths.iter().map(|path| u8::from(is_pipe(path))));
    comm.broadcast(Rank::ROOT, &mut are_pipes)?;
    let (mut files, mut own) = (Vec::new(), Vec::new());
    for (&path, is_pipe) in paths.iter().zip(are_pipes) {
        match is_pipe {
            0 => files.extend(files_in(path)?),
            _ => own.extend((comm.rank() == Rank::ROOT).then(|| path.to_owned())),
        }
    }
    agreement::check_lengths(comm, &files)?;
    let (plain, streams) = sort_out(files, is_json);
    own.extend(streams.into_iter().skip(comm.rank().0).step_by(comm.size()));
    Ok((
        share(&plain, comm.rank().0, comm.size())?,
        Dealing { streams: own, receivers: comm.ranks().collect() },
    ))
}

fn is_pipe(path: &Path) -> bool {
    is_standard_input(path) || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

/// Into those that can be read from any place, and the paths of the others.
fn sort_out(files: Vec<TextFile>, is_json: bool) -> (Vec<TextFile>, Vec<PathBuf>) {
    let (streams, plain): (Vec<_>, _) =
        files.into_iter().partition(|file| is_json || file.is_packed);
    (plain, streams.into_iter().map(|file| file.path).collect())
}

/// The file itself, or those at any depth in a folder, by name. Hidden ones are left out.
fn files_in(path: &Path) -> Result<Vec<TextFile>, Error> {
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    }) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                files.push(TextFile::inspect(entry.path())?);
            }
            // Without a cause, it is a circle of links, whose files are listed already.
            Err(error) => match error.io_error() {
                Some(cause) => return Err(Error::file(error.path().unwrap_or(path), cause)),
                None => continue,
            },
            Ok(_) => {}
        }
    }
    if files.is_empty() { Err(Error::file(path, "this folder holds no files")) } else { Ok(files) }
}
