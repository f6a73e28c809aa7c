//! Proves that a path leads to the same file on another rank as on rank 0.
//!
//! NFS promises only that what was synced before a file is opened can be seen. So each look at another
//! host's writing comes after its sync, through a handle that is opened anew.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use comm::{Comm, Rank};

use crate::Error;

const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 256;
/// Each rank's mark lies in a page of its own, however large pages are.
const MARK_SPACING: u64 = 2 << 20;

/// Opens rank 0's input on the ranks that see that very file. Rank 0 gives its path and its own
/// handle, unless it cannot be read from any place, and gets `None`. Collective.
///
/// The file cannot be marked. So its inode, length and times of change must be the same, which no copy
/// keeps, and so must samples of its bytes.
pub fn share_input(
    comm: &Comm,
    own: Option<(&Path, &File)>,
) -> Result<Option<(PathBuf, File)>, Error> {
    let described =
        own.and_then(|(path, file)| Some((path.canonicalize().ok()?, identity(file).ok()?)));
    let (path, expected) = from_root(comm, described)?;
    let file = (comm.rank() != Rank::ROOT).then(|| open(&path, false).ok()).flatten();
    Ok(file
        .filter(|file| identity(file).is_ok_and(|found| found == expected))
        .map(|file| (path, file)))
}

fn identity(file: &File) -> io::Result<Vec<u8>> {
    let status = file.metadata()?;
    let times = [status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec()];
    let numbers = [status.ino(), status.len()].into_iter().chain(times.map(i64::cast_unsigned));
    let mut identity = Vec::from_iter(numbers.flat_map(u64::to_le_bytes));
    let mut sample = vec![0; SAMPLE_BYTES.min(status.len()) as usize];
    let spacing = (status.len() - sample.len() as u64) / (SAMPLES - 1);
    for number in 0..SAMPLES {
        file.read_exact_at(&mut sample, number * spacing)?;
        identity.extend(&sample);
    }
    Ok(identity)
}

/// Opens rank 0's new, empty output on rank 0 and on the ranks that can write to that very file. Rank 0
/// gives its path, and the length that it gets, unless it is a device. Collective.
///
/// A rank must find rank 0's random mark in it, and rank 0 must find the rank's answer. Each must sync
/// its handle before rank 0 calls the file whole.
///
/// The handles can only write, and the file has its length already. A client of NFS then never has a
/// whole page of it that it did not write itself, and so never sends stale bytes over a neighbour's.
pub fn share_output(comm: &Comm, own: Option<(&Path, u64)>) -> Result<Option<File>, Error> {
    let place = |len: u64, Rank(rank)| (len / MARK_SPACING + 2 + rank as u64) * MARK_SPACING;
    let marked = own.map(|(path, len)| {
        let file = open(path, true)?;
        draft::check_room(&file, len)?;
        let mark = RandomState::new().hash_one(path);
        // Where this fails, nobody finds it.
        let _ = (comm.size() > 1).then(|| put_mark(path, place(len, Rank::ROOT), mark));
        Ok((std::path::absolute(path)?, [len, mark].map(u64::to_le_bytes).concat()))
    });
    let (path, numbers) = from_root(comm, marked.transpose().map_err(Error::Output)?)?;
    let Ok([len, mark]) = bytemuck::try_pod_read_unaligned::<[u64; 2]>(&numbers) else {
        return Ok(None);
    };

    let (own, is_root) = (comm.rank(), comm.rank() == Rank::ROOT);
    if !is_root && has_mark(&path, place(len, Rank::ROOT), mark) {
        let _ = put_mark(&path, place(len, own), !mark);
    }
    comm.barrier()?;
    let mut verdicts = Vec::new();
    if is_root {
        verdicts.extend(
            comm.ranks().map(|it| u8::from(it == own || has_mark(&path, place(len, it), !mark))),
        );
        open(&path, true).and_then(|file| file.set_len(len)).map_err(Error::Output)?;
    }
    comm.broadcast(Rank::ROOT, &mut verdicts)?;
    (verdicts[own.0] == 1).then(|| open(&path, true)).transpose().map_err(Error::Output)
}

fn put_mark(path: &Path, place: u64, mark: u64) -> io::Result<()> {
    let file = open(path, true)?;
    file.write_all_at(&mark.to_le_bytes(), place).and_then(|()| file.sync_data())
}

fn has_mark(path: &Path, place: u64, mark: u64) -> bool {
    let mut found = [0; 8];
    open(path, false).and_then(|file| file.read_exact_at(&mut found, place)).is_ok()
        && found == mark.to_le_bytes()
}

/// Only a regular file: on another host the path may lead to a pipe, and opening that would wait.
fn open(path: &Path, to_write: bool) -> io::Result<File> {
    match path.metadata()?.is_file() {
        true => File::options().read(!to_write).write(to_write).open(path),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Both are empty if rank 0 has nothing.
fn from_root(comm: &Comm, own: Option<(PathBuf, Vec<u8>)>) -> Result<(PathBuf, Vec<u8>), Error> {
    let (path, mut bytes) = own.unwrap_or_default();
    let mut path = path.as_os_str().as_bytes().to_vec();
    comm.broadcast(Rank::ROOT, &mut path)?;
    comm.broadcast(Rank::ROOT, &mut bytes)?;
    Ok((OsStr::from_bytes(&path).into(), bytes))
}
