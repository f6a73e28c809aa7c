//! Ends a job with one message, wherever it has failed.
#![expect(unsafe_code)]

use std::time::{Duration, Instant};

use mpi::ffi::{self, MPI_Comm};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::Report;
use super::datatype::byte;
use super::request::{INLINE_BYTES, started, test};
use crate::address::TagId;
use crate::{Failure, Rank};

/// What a rank needs to end the job.
#[derive(Clone, Copy)]
pub(super) struct Alarm {
    /// The one on which rank 0 always listens.
    inline: MPI_Comm,
    rank: Rank,
    report: Report,
}

// SAFETY: `new` leaves it to its caller to use only threads that may call MPI.
unsafe impl Send for Alarm {}

impl Alarm {
    /// # Safety
    ///
    /// `inline` outlives the alarm, which is raised only on threads that may call MPI.
    pub(super) unsafe fn new(inline: MPI_Comm, rank: Rank, report: Report) -> Self {
        Self { inline, rank, report }
    }

    /// Rank 0 reports the first failure that it hears of, so ranks that fail together give one
    /// message. If it is too busy to listen, the lowest of them speaks first.
    pub(super) fn raise(self, failure: &Failure) -> ! {
        let mut message = format!("{} {}", failure.rank.0, failure.cause);
        // A short message leaves without the receiver's help.
        message.truncate(message.floor_char_boundary(INLINE_BYTES));
        if self.rank != Rank::ROOT && failure.rank != Rank::ROOT {
            let (from, len) = (message.as_ptr().cast(), message.len() as i32);
            let tag = super::transport::mpi_tag(TagId::FAILED);
            // SAFETY: this function never returns, so the message outlives the send.
            let mut request = started(|request| unsafe {
                ffi::MPI_Isend(from, len, byte(), 0, tag, self.inline, request);
            });
            let (start, mut is_sent) = (Instant::now(), false);
            while start.elapsed().as_secs() < 2 + self.rank.0.min(5) as u64 {
                is_sent = is_sent || test(&mut request).is_some();
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        abort(self.report, failure)
    }
}

/// On rank 0, for the `message` of another rank's [`Alarm`].
pub(super) fn abort_for(sender: Rank, message: &[u8], report: Report) -> ! {
    let message = String::from_utf8_lossy(message);
    let named = message.split_once(' ').and_then(|(rank, cause)| Some((rank.parse().ok()?, cause)));
    let (rank, cause) = named.unwrap_or((sender.0, &message));
    abort(report, &Failure { rank: Rank(rank), cause: cause.into() })
}

fn abort(report: Report, failure: &Failure) -> ! {
    let code = report(failure);
    // Hydra drops whatever output it has not passed on when a job is aborted.
    std::thread::sleep(Duration::from_millis(200));
    SimpleCommunicator::world().abort(code)
}
