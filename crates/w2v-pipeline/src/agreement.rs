//! Makes sure, before work starts, that all ranks were given the same job.

use comm::{Comm, Rank};

use crate::text::TextFile;
use crate::{Error, Options};

/// Collective.
pub(crate) fn check_options(comm: &Comm, options: &Options, files: usize) -> Result<(), Error> {
    let mine = format!("{options:?} {files}").into_bytes();
    if of_root(comm, &mine)? == mine { Ok(()) } else { Err(Error::OptionsDiffer(comm.rank())) }
}

/// Copies of different lengths would be shared out differently, and lines lost. Collective.
pub(crate) fn check_lengths(comm: &Comm, files: &[TextFile]) -> Result<(), Error> {
    let expected = of_root(comm, &Vec::from_iter(files.iter().map(TextFile::len)))?;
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

fn of_root<T: bytemuck::Pod>(comm: &Comm, mine: &[T]) -> Result<Vec<T>, Error> {
    let mut values = mine.to_vec();
    comm.broadcast(Rank::ROOT, &mut values)?;
    Ok(values)
}
