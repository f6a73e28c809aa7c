//! A loaded model, which rank 0 drives and the others serve.

use comm::Rank;
use sched::Pool;

use super::Runner;
use crate::speculation::Speculator;
use crate::{Error, Plan, Session};

/// One rank's layers and their KV cache, loaded by [`Plan::load`]. It prints as their listing.
pub struct Model<'a> {
    runner: Runner<'a>,
    speculator: Option<Speculator<'a>>,
    pool: &'a mut Pool,
}

impl<'a> Model<'a> {
    pub(super) fn load(plan: Plan<'a>, pool: &'a mut Pool) -> Result<Self, Error> {
        let speculator =
            plan.draft.clone().map(|draft| Speculator::load(draft, pool)).transpose()?;
        Ok(Self { runner: Runner::load(plan, pool)?, speculator, pool })
    }

    /// On rank 0, calls `drive` and returns its result. The other ranks serve it until it has
    /// returned, with or without an error, and then return `None`.
    pub fn run<T, E: From<Error>>(
        self,
        drive: impl FnOnce(&mut Session) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let Self { mut runner, speculator, pool } = self;
        if runner.plan.comm.rank() != Rank::ROOT {
            return Ok(runner.serve(pool).map(|()| None)?);
        }
        let mut session = Session::new(runner, speculator, pool);
        let outcome = drive(&mut session);
        let stopped = session.scheduler.stop(session.pool);
        let value = outcome?;
        stopped?;
        Ok(Some(value))
    }
}

impl std::fmt::Display for Model<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.runner.executor.fmt(f)
    }
}
