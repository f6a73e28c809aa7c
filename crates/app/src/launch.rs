//! Chooses the transport, and turns the job's end into one message and an exit code.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap::error::ErrorKind;
use comm::{Comm, Failure, Launch, Rank, threads};
use sched::Pool;

use crate::cli::{Cli, Common};
use crate::console::{self, ClosedPipe};

const FAILURE: u8 = 1;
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

/// What a command is given on each rank.
pub struct RankContext<'a> {
    pub comm: &'a Comm,
    pub flags: &'a Common,
}

impl RankContext<'_> {
    pub fn is_root(&self) -> bool {
        self.comm.rank() == Rank::ROOT
    }

    /// A line on standard error, unless the user asked for quiet.
    pub fn note(&self, text: impl Display) {
        if !self.flags.quiet {
            console::log(format_args!("{text}\n"));
        }
    }

    /// This rank's threads. Collective.
    pub fn pool(&self) -> Result<Pool> {
        let share = self.comm.core_share()?;
        let threads = self.flags.threads.unwrap_or(share.threads);
        let wants_more = self.flags.threads.is_none() || threads > share.threads;
        if wants_more && share.idle_cores > 0 && self.comm.host_ranks()[0] == self.comm.rank() {
            self.note(format_args!(
                "note: the launcher's binding leaves {} core(s) idle on the host of {}; \
                 `mpirun --bind-to none` uses them",
                share.idle_cores,
                self.comm.rank(),
            ));
        }
        start_pool(threads)
    }

    /// As many threads again, for work that overlaps with theirs. Collective.
    pub fn another_pool(&self) -> Result<Pool> {
        start_pool(self.flags.threads.unwrap_or(self.comm.core_share()?.threads))
    }
}

fn start_pool(threads: NonZeroUsize) -> Result<Pool> {
    Pool::new(threads).with_context(|| format!("cannot start {threads} threads"))
}

pub fn run(cli: &Cli, command: impl Fn(&RankContext) -> Result<()> + Sync) -> ExitCode {
    // A panic is reported as its rank's failure. The usual report too would make two messages.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| ()));
    }
    let incomplete = OnceLock::new();
    let body = |comm: &Comm| match command(&RankContext { comm, flags: &cli.common }) {
        Err(error) if error.is::<ClosedPipe>() => Ok(()),
        Err(error) if error.is::<Incomplete>() => incomplete.set(error),
        outcome => outcome,
    };
    let code = match (Launch::detect(), cli.common.ranks) {
        (Some(_), None) => run_on_mpi(body),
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
fn run_on_mpi(body: impl Fn(&Comm) -> Result<()>) -> ExitCode {
    let outcome = comm::mpi::run(body, |failure| report(failure).into());
    outcome.map_or_else(|error| report(error).into(), |()| ExitCode::SUCCESS)
}

#[cfg(not(feature = "mpi"))]
fn run_on_mpi(_: impl Fn(&Comm) -> Result<()>) -> ExitCode {
    refuse("this convoy was built without MPI: run it without a launcher, and use --ranks")
}

fn report(failure: impl Display) -> u8 {
    console::log(format_args!("error: {failure}\n"));
    FAILURE
}

fn refuse(problem: &str) -> ExitCode {
    explain_usage(&Cli::command().error(ErrorKind::ArgumentConflict, problem))
}

/// Prints help or a usage error once, without starting MPI.
pub fn explain_usage(usage: &clap::Error) -> ExitCode {
    if Launch::detect().is_some_and(|launch| launch.rank != Rank::ROOT) {
        if !usage.use_stderr() {
            return ExitCode::SUCCESS;
        }
        // If rank 0 has the same error, the launcher ends this process before it speaks.
        std::thread::sleep(Duration::from_secs(5));
    }
    let _ = usage.print();
    if usage.use_stderr() { WRONG_USAGE.into() } else { ExitCode::SUCCESS }
}
