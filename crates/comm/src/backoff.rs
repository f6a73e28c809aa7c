//! How a waiting rank trades its latency for the other ranks' processor time.

use std::time::{Duration, Instant};

/// Enough for a short reply from the same host.
const SPINS: u32 = 128;
/// Sleeping less than this is not worth the wake-up.
const YIELDING: Duration = Duration::from_micros(200);
/// Sleeping a fixed share of the wait so far bounds the latency that it adds.
const SLEEP_SHARE: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// MPI moves a piece of a long message on each poll, so polls come in bursts.
const BURST: u32 = 8;

/// Spins, then yields, then sleeps for longer and longer.
pub(crate) struct Backoff {
    spins_left: u32,
    since: Option<Instant>,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { spins_left: SPINS, since: None }
    }

    /// Without the first spins, so that a quick reply costs no look at the clock.
    pub(crate) fn waited(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Call after a fruitless poll. Returns how long to sleep, if the time for that has come.
    ///
    /// A rank stays awake for its `patience`, and for as long as `bytes_in_motion` would take at 1 GB/s.
    pub(crate) fn pause(&mut self, patience: Duration, bytes_in_motion: usize) -> Option<Duration> {
        if self.spins_left > 0 {
            self.spins_left -= 1;
            std::hint::spin_loop();
            return None;
        }
        self.spins_left = BURST;
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let awake = YIELDING.max(patience) + Duration::from_nanos(bytes_in_motion as u64);
        if waited < awake {
            std::thread::yield_now();
            return None;
        }
        Some((waited / SLEEP_SHARE).min(LONGEST_SLEEP))
    }
}
