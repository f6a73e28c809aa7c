//! Checks that all ranks were given the same job.

use comm::{Comm, Rank};

use crate::{Checkpoint, Error, LoadOptions};

/// Collective.
pub(super) fn check(
    comm: &Comm,
    checkpoint: &Checkpoint,
    options: &LoadOptions,
) -> Result<(), Error> {
    if let Some(rank) = first_to_differ(comm, &checkpoint.fingerprint()?.to_string())? {
        let names = comm.all_gather(checkpoint.source.name().as_bytes())?;
        let [theirs, ours] = [rank, Rank::ROOT].map(|rank| String::from_utf8_lossy(&names[rank]));
        return Err(Error::RanksDiffer { rank, what: format!("models: {theirs} and {ours}") });
    }
    let shared = LoadOptions { isa: None, memory: None, ..options.clone() };
    if let Some(rank) = first_to_differ(comm, &format!("{shared:?}"))? {
        let what =
            "options: the quantization, context, sequences and split must be the same".into();
        return Err(Error::RanksDiffer { rank, what });
    }
    Ok(())
}

fn first_to_differ(comm: &Comm, text: &str) -> Result<Option<Rank>, Error> {
    let texts = comm.all_gather(text.as_bytes())?;
    Ok(comm.ranks().find(|&rank| texts[rank] != texts[Rank::ROOT]))
}
