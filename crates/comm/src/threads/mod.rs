//! Ranks as the threads of one process: for tests, and for running without a launcher.

mod transport;

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;

use self::transport::{Network, ThreadTransport};
use crate::error::run_rank;
use crate::{Comm, Failure, Rank};

/// Longer messages wait for their receiver, as with MPI, so a sender cannot run far ahead.
const BUFFERED_BYTES: usize = 64 << 10;

pub(crate) fn lone_rank() -> Comm {
    let transport = ThreadTransport::new(Arc::new(Network::new(1, BUFFERED_BYTES)), Rank::ROOT);
    Comm::new(transport, Rank::ROOT, 1, vec![Rank::ROOT])
}

/// A job whose ranks are threads.
///
/// When a rank fails, the others' calls return [`Error::Stopped`](crate::Error::Stopped). A job in
/// which every rank waits ends with [`Error::Deadlock`](crate::Error::Deadlock).
#[derive(Clone, Debug)]
pub struct Job {
    ranks: NonZeroUsize,
    buffered_bytes: usize,
    on_failure: fn(&Failure),
}

impl Job {
    /// A job of `ranks` ranks.
    pub fn new(ranks: NonZeroUsize) -> Self {
        Self { ranks, buffered_bytes: BUFFERED_BYTES, on_failure: |_| () }
    }

    /// Makes every send wait for its receiver. That exposes a protocol which only works while
    /// messages are short enough for MPI to buffer.
    pub fn unbuffered(self) -> Self {
        Self { buffered_bytes: 0, ..self }
    }

    /// Calls `report` on the first failure at once, while other ranks may still be computing.
    pub fn on_failure(self, report: fn(&Failure)) -> Self {
        Self { on_failure: report, ..self }
    }

    /// Runs `body` on every rank, with rank 0 on this thread, and returns the results in order.
    pub fn run<T: Send, E: Display>(
        &self,
        body: impl Fn(&Comm) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, Failure> {
        let size = self.ranks.get();
        let network = Arc::new(Network::new(size, self.buffered_bytes));
        let fail = |failure| network.fail(failure, self.on_failure);
        let run = |rank| {
            let transport = ThreadTransport::new(Arc::clone(&network), rank);
            let comm = Comm::new(transport, rank, size, (0..size).map(Rank).collect());
            run_rank(&comm, &body).map_err(fail).ok()
        };
        let values: Vec<_> = thread::scope(|scope| {
            let spawn = |rank: Rank| {
                let thread = thread::Builder::new().name(rank.to_string());
                let spawned = thread.spawn_scoped(scope, move || run(rank));
                let failure = |error| Failure { rank, cause: format!("cannot start: {error}") };
                spawned.map_err(|error| fail(failure(error))).ok()
            };
            let others: Vec<_> = (1..size).map(Rank).map_while(spawn).collect();
            let first = run(Rank::ROOT);
            let others = others.into_iter().map(|thread| thread.join().ok().flatten());
            [first].into_iter().chain(others).flatten().collect()
        });
        network.failure().cloned().map_or(Ok(values), Err)
    }
}
