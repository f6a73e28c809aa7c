//! What goes wrong in one call, and what ends a job.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Comm, Rank};

/// Why a call on a [`Comm`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank outside the job was named.
    #[error("there is no {rank} in a job of {size}")]
    NoSuchRank {
        /// The rank named.
        rank: Rank,
        /// The number of ranks.
        size: usize,
    },
    /// A message was not as long as the receiver required. It has been discarded.
    #[error("{from} sent {actual} bytes where {expected} were expected")]
    WrongLength {
        /// The sender.
        from: Rank,
        /// The length required, in bytes.
        expected: usize,
        /// The length sent, in bytes.
        actual: usize,
    },
    /// A scatter or an all-to-all was not given one part for each rank.
    #[error("{from} gave {parts} parts for {size} ranks")]
    WrongPartCount {
        /// The rank that gave the parts.
        from: Rank,
        /// The number of parts.
        parts: usize,
        /// The number of ranks.
        size: usize,
    },
    /// Every rank is waiting, and no message is under way. Only the thread transport can tell.
    #[error("deadlock: every rank is waiting for another")]
    Deadlock,
    /// Another rank has failed, and the job is ending.
    #[error("stopped because {0} failed")]
    Stopped(Rank),
    /// MPI was started twice, or a communicator was adopted while MPI was not running.
    #[error("MPI {0}")]
    MpiState(&'static str),
    /// The launcher and the MPI library do not understand each other. Every process gets this.
    #[error("{started} processes were started, but to {library} each is alone: {advice}")]
    #[non_exhaustive]
    WrongLauncher {
        /// How many processes the launcher started.
        started: usize,
        /// The library's name and version.
        library: String,
        /// What to do about it.
        advice: &'static str,
    },
}

/// The first error or panic of a job.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rank}: {cause}")]
#[non_exhaustive]
pub struct Failure {
    /// Where it happened.
    pub rank: Rank,
    /// The error's text, in its alternate form (`{:#}`), or the panic's.
    pub cause: String,
}

/// Runs one rank's `body`, and then waits until all ranks have finished theirs.
pub(crate) fn run_rank<T, E: Display>(
    comm: &Comm,
    body: impl FnOnce(&Comm) -> Result<T, E>,
) -> Result<T, Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let value = body(comm).map_err(|error| format!("{error:#}"))?;
        comm.finish().map_err(|error| error.to_string())?;
        Ok(value)
    }));
    outcome
        .unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("panicked: {}", text.unwrap_or("no message")))
        })
        .map_err(|cause| Failure { rank: comm.rank(), cause })
}
