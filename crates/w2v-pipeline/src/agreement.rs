//! Makes sure, before work starts, that all ranks were given the same job.

use comm::{Comm, Rank};

use crate::text::TextFile;
use crate::{Error, Options};

/// Collective.
pub(crate) fn check_options(comm: &Comm, options: &Options, files: usize) -> Result<(), Error> {
    let odd_one = comm.first_to_differ(format!("{options:?} {files}").as_bytes())?;
    odd_one.map_or(Ok(()), |rank| Err(Error::OptionsDiffer(rank)))
}

/// Copies of different lengths would be shared out differently, and lines lost. Collective.
pub(crate) fn check_lengths(comm: &Comm, files: &[TextFile]) -> Result<(), Error> {
    let mut expected = Vec::from_iter(files.iter().map(TextFile::len));
    comm.broadcast(Rank::ROOT, &mut expected)?;
    if expected.len() != files.len() {
        return Err(Error::OptionsDiffer(comm.rank()));
    }
    match files.iter().zip(expected).find(|(file, expected)| file.len() != *expected) {
        None => Ok(()),
        Some((file, expected)) => {
            Err(file.error(format!("it has {} bytes here, but {expected} on rank 0", file.len())))
        }
    }
}
