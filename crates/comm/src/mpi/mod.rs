//! Ranks as MPI processes.
//!
//! An error inside MPI itself leaves it unusable, so those stay fatal, with MPI's own message.
#![expect(unsafe_code)]

mod collective;
mod datatype;
mod failure;
mod request;
mod transport;
mod watch;

use std::fmt::Display;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use mpi::Threading;
use mpi::environment::{library_version, processor_name};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Group};

use self::failure::Alarm;
use self::transport::MpiTransport;
use self::watch::Watch;
use crate::error::run_rank;
use crate::{Comm, Error, Failure, Launch, Launcher, Rank};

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
    run_with_timeout(None, body, report)
}

/// Like [`run`]. A rank that has not answered for the `timeout` is a failure too. One that computes
/// or waits for messages does answer, and so does rank 0 while it waits for anything.
///
/// All ranks must be given the same. A timeout needs `MPI_THREAD_MULTIPLE`.
pub fn run_with_timeout<T, E: Display>(
    timeout: Option<Duration>,
    body: impl FnOnce(&Comm) -> Result<T, E>,
    report: Report,
) -> Result<T, Error> {
    // Other threads may compute, but only this one calls MPI. Open MPI then takes locks, which
    // lengthen each message a little; claiming a single thread would be quicker, and untrue.
    let wanted = if timeout.is_some() { Threading::Multiple } else { Threading::Funneled };
    let (universe, given) =
        mpi::initialize_with_threading(wanted).ok_or(Error::MpiState("has been started before"))?;
    let world = universe.world();
    check_launcher(world.size() as usize)?;
    if timeout.is_some() && given < wanted {
        return Err(Error::MpiState("was built without the threads that a timeout needs"));
    }
    let transport = MpiTransport::new(&world, Some(report));
    let [inline, bulk] = transport.communicators();
    let comm = connect(&world, transport);
    // SAFETY: `comm` keeps the communicators, and a second thread runs only if MPI allows that.
    let (alarm, watch) = unsafe {
        let watch = timeout
            .filter(|_| comm.size > 1)
            .map(|timeout| Watch::new(bulk, comm.rank, comm.size, timeout));
        (Alarm::new(inline, comm.rank, report), watch)
    };
    thread::scope(|scope| {
        let (_running, job) = mpsc::channel();
        if let Some(watch) = watch {
            scope.spawn(move || watch.run(&job).unwrap_or_else(|failure| alarm.raise(&failure)));
        }
        run_rank(&comm, body).map_err(|failure| alarm.raise(&with_host(&comm, failure)))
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
    Ok(connect(communicator, MpiTransport::new(communicator, None)))
}

fn connect(parent: &SimpleCommunicator, transport: MpiTransport) -> Comm {
    let host = parent.split_shared(parent.rank());
    let host_ranks = host.group().translate_ranks(&Vec::from_iter(0..host.size()), &parent.group());
    let host_ranks = host_ranks.into_iter().flatten().map(|rank| Rank(rank as usize)).collect();
    let (rank, size) = (Rank(parent.rank() as usize), parent.size() as usize);
    Comm::new(transport, rank, size, host_ranks)
}

/// Under a launcher that MPI does not understand, each process would do the whole job alone.
fn check_launcher(size: usize) -> Result<(), Error> {
    let Some(Launch { size: Some(started @ 2..), launcher, .. }) = Launch::detect() else {
        return Ok(());
    };
    if size > 1 {
        return Ok(());
    }
    let version = library_version().unwrap_or_default();
    let name = version.split([',', '\n']).next().unwrap_or_default().split_whitespace();
    let advice = match launcher {
        Launcher::Slurm => "give srun --mpi=pmix or --mpi=pmi2, whichever that speaks",
        _ => "use its own mpirun, or build with the launcher's mpicc in MPICC",
    };
    Err(Error::WrongLauncher { started, library: Vec::from_iter(name).join(" "), advice })
}

/// The user sits at rank 0's, and needs to know which other host lacks a file.
fn with_host(comm: &Comm, mut failure: Failure) -> Failure {
    if let (false, Ok(host)) = (comm.host_ranks.contains(&Rank::ROOT), processor_name()) {
        failure.cause += &format!(" (on the host {host})");
    }
    failure
}
