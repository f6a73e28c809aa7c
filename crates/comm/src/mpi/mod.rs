//! Ranks as MPI processes.
//!
//! An error inside MPI itself leaves it unusable, so those stay fatal, with MPI's own message.

mod collective;
mod datatype;
mod request;
mod transport;

use std::fmt::Display;
use std::time::Duration;

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Group};

use self::transport::MpiTransport;
use crate::address::TagId;
use crate::error::run_rank;
use crate::{Comm, Error, Failure, Rank};

/// Shows a failure to the user, and returns the job's exit code.
pub type Report = fn(&Failure) -> i32;

/// Starts MPI, runs `body` on this rank, and ends MPI once every rank has succeeded.
///
/// If `body` fails or panics on any rank, `report` is called on one rank, and the job is aborted:
/// MPI has no other way to stop ranks that are waiting.
pub fn run<T, E: Display>(
    body: impl FnOnce(&Comm) -> Result<T, E>,
    report: Report,
) -> Result<T, Error> {
    // Other threads may compute, but only this one calls MPI. Open MPI then takes locks, which
    // lengthen each message a little; claiming a single thread would be quicker, and untrue.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
        .ok_or(Error::MpiState("has been started before"))?;
    let comm = connect(&universe.world(), Some(report));
    run_rank(&comm, body).map_err(|failure| {
        if failure.rank != Rank::ROOT {
            hand_to_root(&comm, &failure);
        }
        abort(report, &failure)
    })
}

/// Works on a duplicate of a communicator of a program that has started MPI itself. Collective.
///
/// The host program's messages and Convoy's never mix. Ending the job after a failure is left to
/// the host program, which should drop the result before it ends MPI.
pub fn adopt(communicator: &SimpleCommunicator) -> Result<Comm, Error> {
    if !mpi::is_initialized() || mpi::is_finalized() {
        return Err(Error::MpiState("is not running"));
    }
    Ok(connect(communicator, None))
}

fn connect(parent: &SimpleCommunicator, report: Option<Report>) -> Comm {
    let host = parent.split_shared(parent.rank());
    let host_ranks = host.group().translate_ranks(&Vec::from_iter(0..host.size()), &parent.group());
    let host_ranks = host_ranks.into_iter().flatten().map(|rank| Rank(rank as usize)).collect();
    let (rank, size) = (Rank(parent.rank() as usize), parent.size() as usize);
    Comm::new(MpiTransport::new(parent, report), rank, size, host_ranks)
}

/// Rank 0 reports the first failure that it hears of, so ranks that fail together give one message.
/// This returns only if rank 0 is too busy to listen; then the lowest failed rank speaks first.
fn hand_to_root(comm: &Comm, failure: &Failure) {
    // A short message leaves without the receiver's help.
    let cause = &failure.cause[..failure.cause.floor_char_boundary(request::INLINE_BYTES)];
    let _ = comm.exchange(TagId::FAILED, [(Rank::ROOT, cause.as_bytes())], []);
    std::thread::sleep(Duration::from_secs(2 + failure.rank.0.min(5) as u64));
}

fn abort(report: Report, failure: &Failure) -> ! {
    SimpleCommunicator::world().abort(report(failure))
}
