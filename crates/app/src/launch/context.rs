//! What a command is given on each rank.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use comm::{Comm, Launch, Launcher, Rank};
use sched::Pool;

use crate::cli::Common;
use crate::{console, output};

pub struct RankContext<'a> {
    pub comm: &'a Comm,
    pub flags: &'a Common,
    pub(super) outputs: &'a [PathBuf],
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

    /// Data is skipped, or a result may not be what the user meant. Even a quiet run says so.
    pub fn warn(&self, text: impl Display) {
        console::warn(text);
    }

    /// Fails if an output would replace one of these. Those that arguments name are checked already.
    pub fn will_read(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        if self.is_root() { output::keep_apart(self.outputs, inputs) } else { Ok(()) }
    }

    /// This rank's threads. Collective.
    pub fn pool(&self) -> Result<Pool> {
        start_pool(self.threads()?)
    }

    /// Their number. Collective.
    pub fn threads(&self) -> Result<NonZeroUsize> {
        let share = self.comm.core_share()?;
        let threads = self.flags.threads.unwrap_or(share.threads);
        let wants_more = self.flags.threads.is_none() || threads > share.threads;
        if wants_more && share.idle_cores > 0 && self.comm.host_ranks()[0] == self.comm.rank() {
            let is_hydra = Launch::detect().is_some_and(|it| it.launcher == Launcher::Hydra);
            self.note(format_args!(
                "note: the launcher's binding leaves {} core(s) idle on the host of {}; \
                 `{}` uses them",
                share.idle_cores,
                self.comm.rank(),
                if is_hydra { "mpiexec -bind-to none" } else { "mpirun --bind-to none" },
            ));
        }
        Ok(threads)
    }

    /// As many threads again, for work that overlaps with theirs. Collective.
    pub fn another_pool(&self) -> Result<Pool> {
        start_pool(self.threads_without_note()?)
    }

    /// Collective.
    pub fn threads_without_note(&self) -> Result<NonZeroUsize> {
        Ok(self.flags.threads.unwrap_or(self.comm.core_share()?.threads))
    }
}

pub fn start_pool(threads: NonZeroUsize) -> Result<Pool> {
    Pool::new(threads).with_context(|| format!("cannot start {threads} threads"))
}
