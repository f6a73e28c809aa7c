//! Checks that all ranks were given the same job.

use comm::{Comm, Rank};

use crate::{Checkpoint, Error, LoadOptions};

/// Collective.
pub(super) fn check(
    comm: &Comm,
    checkpoint: &Checkpoint,
    options: &LoadOptions,
) -> Result<(), Error> {
    if let Some(rank) = comm.first_to_differ(checkpoint.fingerprint()?.to_string().as_bytes())? {
        let names = comm.all_gather(checkpoint.source.name().as_bytes())?;
        let [theirs, ours] = [rank, Rank::ROOT].map(|rank| String::from_utf8_lossy(&names[rank]));
        return Err(Error::RanksDiffer { rank, what: format!("models: {theirs} and {ours}") });
    }
    let shared = LoadOptions {
        isa: None,
        threads: None,
        memory: None,
        gpus: Vec::new(),
        gpu_layers: None,
        ..options.clone()
    };
    if let Some(rank) = comm.first_to_differ(format!("{shared:?}").as_bytes())? {
        let what =
            "options: the quantization, KV cache, context, sequences, split and tensor parallelism must be the same".into();
        return Err(Error::RanksDiffer { rank, what });
    }
    Ok(())
}
