//! Notices a rank that no longer answers.
//!
//! Each rank has a thread that sends heartbeats to the next rank, and listens for those of the one
//! before. So a rank that computes for an hour is not mistaken for a dead one, and a silent one
//! has exactly one witness. A thread ends once it has sent and received a last beat.
#![expect(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{mem, thread};

use mpi::ffi::{self, MPI_Comm};

use super::datatype::byte;
use super::request::started;
use crate::{Failure, Rank};

/// Odd, so no message's payload has it.
const TAG: i32 = 1;
const BEATS_IN_A_TIMEOUT: u32 = 8;
const LONGEST_PERIOD: Duration = Duration::from_millis(500);
const PERIOD_AT_THE_END: Duration = Duration::from_millis(1);

/// Statics, because nobody waits for their sends.
static ALIVE: u8 = 0;
static LAST: u8 = 1;

pub(super) struct Watch {
    /// One on which nothing is received with any tag.
    comm: MPI_Comm,
    rank: Rank,
    size: usize,
    timeout: Duration,
    /// The scheduler's counts for the rank's own thread, where the system has them. They stand
    /// still while it hangs in a system call, as on a lost network disk.
    run_times: Option<File>,
}

// SAFETY: a watch is made only if MPI allows calls from any thread.
unsafe impl Send for Watch {}

impl Watch {
    /// On the rank's own thread.
    ///
    /// # Safety
    ///
    /// MPI runs with `MPI_THREAD_MULTIPLE`, and `comm` outlives the watch.
    pub(super) unsafe fn new(comm: MPI_Comm, rank: Rank, size: usize, timeout: Duration) -> Self {
        // Rank 0 may wait for its user as long as that takes.
        let run_times = File::open("/proc/thread-self/schedstat").ok().filter(|_| rank.0 > 0);
        Self { comm, rank, size, timeout, run_times }
    }

    /// Until the sender of `job` is dropped.
    pub(super) fn run(self, job: &Receiver<()>) -> Result<(), Failure> {
        let period = (self.timeout / BEATS_IN_A_TIMEOUT).min(LONGEST_PERIOD);
        // Periods are counted, so a job that was suspended as a whole has lost no time.
        let (mut silent, mut stuck, mut run_time) = (Duration::ZERO, Duration::ZERO, None);
        let (mut has_heard_last, mut has_sent_last) = (false, false);
        while !(has_heard_last && has_sent_last) {
            if has_sent_last {
                thread::sleep(PERIOD_AT_THE_END);
                silent += PERIOD_AT_THE_END;
            } else {
                has_sent_last = job.recv_timeout(period) != Err(RecvTimeoutError::Timeout);
                self.send(if has_sent_last { &LAST } else { &ALIVE });
                let before = mem::replace(&mut run_time, self.run_time());
                let has_run = run_time.is_none() || run_time != before;
                stuck = if has_run { Duration::ZERO } else { stuck + period };
                silent += period;
            }
            while let Some(beat) = self.receive() {
                (silent, has_heard_last) = (Duration::ZERO, beat == LAST);
            }
            if silent > self.timeout && !has_heard_last {
                return Err(
                    self.failure(self.before(), "it is stopped, or its host is out of reach")
                );
            } else if stuck > self.timeout {
                return Err(self.failure(self.rank, "it hangs in a system call, as on a lost disk"));
            }
        }
        Ok(())
    }

    fn failure(&self, rank: Rank, why: &str) -> Failure {
        Failure { rank, cause: format!("no answer for {} s: {why}", self.timeout.as_secs_f64()) }
    }

    fn before(&self) -> Rank {
        Rank((self.rank.0 + self.size - 1) % self.size)
    }

    fn run_time(&self) -> Option<[u8; 64]> {
        let mut text = [0; 64];
        self.run_times.as_ref()?.read_at(&mut text, 0).ok()?;
        // A kernel that does not count shows zeros.
        (text[0] != b'0').then_some(text)
    }

    fn send(&self, beat: &'static u8) {
        let (from, to) = (std::ptr::from_ref(beat).cast(), (self.rank.0 + 1) % self.size);
        // SAFETY: the byte lives for ever, and the communicator is live.
        unsafe {
            let start =
                |r: &mut _| _ = ffi::MPI_Isend(from, 1, byte(), to as i32, TAG, self.comm, r);
            ffi::MPI_Request_free(&mut started(start));
        }
    }

    fn receive(&self) -> Option<u8> {
        let (from, mut is_there, mut beat) = (self.before().0 as i32, 0, ALIVE);
        // SAFETY: all pointers are valid, and a beat is one byte.
        unsafe {
            let status = ffi::RSMPI_STATUS_IGNORE;
            // A probe looks first and fetches from the network after, so one may miss a beat.
            for _ in 0..16 {
                ffi::MPI_Iprobe(from, TAG, self.comm, &mut is_there, status);
                if is_there != 0 {
                    ffi::MPI_Recv((&raw mut beat).cast(), 1, byte(), from, TAG, self.comm, status);
                    return Some(beat);
                }
            }
        }
        None
    }
}
