//! Chooses the transport, and turns the job's end into one message and an exit code.

mod context;
mod ending;
mod handshake;
pub mod open_mpi;

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use clap::CommandFactory;
use clap::error::ErrorKind;
use comm::{Comm, Failure, Launch, Rank, threads};

pub use self::context::{RankContext, start_pool};
pub use self::ending::on_signal;
use self::ending::report;
use crate::cli::Cli;
use crate::console::ClosedPipe;
use crate::trace::traced;

const WRONG_USAGE: u8 = 2;

/// A job that went through all its input, but could not use some of it. The other ranks end as
/// usual: aborting them could lose output that the launcher has not passed on yet.
#[derive(Debug)]
pub struct Incomplete(pub String);

impl Display for Incomplete {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Incomplete {}

pub fn run(cli: &Cli, command: impl Fn(&RankContext) -> Result<()> + Sync) -> ExitCode {
    ending::silence_panics();
    if let Err(error) = ending::watch_for_signals(cli.command.saves_on_sigusr1()) {
        return report(format_args!("cannot listen for signals: {error}")).into();
    }
    let incomplete = OnceLock::new();
    let body = |comm: &Comm| {
        handshake::check(comm, cli)?;
        comm.add_latency(Duration::from_micros(cli.common.add_latency.unwrap_or(0)));
        let rank = RankContext { comm, flags: &cli.common, outputs: &cli.outputs };
        rank.will_read(
            cli.inputs
                .iter()
                .map(|path| if path == "-" { "/dev/stdin".as_ref() } else { path.as_path() }),
        )?;
        traced(cli, &rank, || match command(&rank) {
            Err(error) if error.is::<ClosedPipe>() => Ok(()),
            Err(error) if error.is::<Incomplete>() => incomplete.set(error),
            outcome => outcome,
        })
    };
    let code = match (Launch::detect(), cli.common.ranks) {
        (Some(_), None) => run_on_mpi(cli.common.timeout, body),
        (Some(_), Some(_)) => {
            refuse("--ranks runs ranks as threads, and cannot be used under a launcher")
        }
        (None, ranks) => run_on_threads(ranks.unwrap_or(cli.command.fewest_ranks()), body),
    };
    incomplete.get().map_or(code, |shortfall| report(shortfall).into())
}

fn run_on_threads(ranks: NonZeroUsize, body: impl Fn(&Comm) -> Result<()> + Sync) -> ExitCode {
    let mut job = threads::Job::new(ranks);
    if ranks.get() > 1 {
        #[expect(clippy::exit, reason = "another rank may be loading, or waiting for input")]
        let end_at_once = |failure: &Failure| std::process::exit(report(failure).into());
        job = job.on_failure(end_at_once);
    }
    job.run(body).map_or_else(|failure| report(failure.cause).into(), |_| ExitCode::SUCCESS)
}

#[cfg(feature = "mpi")]
fn run_on_mpi(timeout: Option<Duration>, body: impl Fn(&Comm) -> Result<()>) -> ExitCode {
    // An MPI that finds itself alone changes the variables that tell this.
    let speaks = is_rank_0();
    match comm::mpi::run_with_timeout(timeout, body, |failure| report(failure).into()) {
        Ok(()) => ExitCode::SUCCESS,
        // MPI did not start as it should, and so every rank has this error.
        Err(error) if speaks => report(error).into(),
        Err(_) => {
            std::thread::sleep(Duration::from_secs(1));
            ExitCode::FAILURE
        }
    }
}

#[cfg(not(feature = "mpi"))]
fn run_on_mpi(_: Option<Duration>, _: impl Fn(&Comm) -> Result<()>) -> ExitCode {
    refuse("this convoy was built without MPI: run it without a launcher, and use --ranks")
}

fn refuse(problem: &str) -> ExitCode {
    explain_usage(&Cli::command().error(ErrorKind::ArgumentConflict, problem))
}

/// Prints help or a usage error once.
pub fn explain_usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        let _ = is_rank_0().then(|| usage.print());
        return ExitCode::SUCCESS;
    }
    // Only Open MPI's launcher ends a job whose rank exits before MPI has started.
    #[cfg(feature = "mpi")]
    if Launch::detect().is_some_and(|launch| launch.launcher != comm::Launcher::OpenMpi) {
        let report = |failure: &Failure| {
            ending::say_last(&failure.cause);
            WRONG_USAGE.into()
        };
        let _ = comm::mpi::run(|_| Err::<(), _>(usage), report);
    }
    if !is_rank_0() {
        // If rank 0 has the same error, the launcher ends this process before it speaks.
        std::thread::sleep(Duration::from_secs(5));
    }
    let _ = usage.print();
    WRONG_USAGE.into()
}

/// Or a plain process.
pub fn is_rank_0() -> bool {
    Launch::detect().is_none_or(|launch| launch.rank == Rank::ROOT)
}
