//! A reusable barrier whose waiters spin, and then park.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam::utils::CachePadded;

use crate::sync::{AtomicUsize, Condvar, Mutex, spin_until};

/// Set in `state` while a thread is parked or about to be. The other bits count generations.
const PARKED: usize = 1;
const GENERATION: usize = 2;

/// Why it cannot hang:
///
/// - Waiters watch the generation, never the arrival count, so a thread that comes straight back
///   for the next round cannot hide the release from a slower one. Nor can the generation move
///   twice behind a waiter's back, because the second move needs that waiter's arrival.
/// - The parked flag shares a word with the generation. Either the waiter sets it first, and the
///   releaser sees it and takes the lock, which the waiter holds until it sleeps; or the releaser
///   comes first, and the waiter sees the new generation.
///
/// All that a thread wrote before it arrived is visible to every thread after the release: the
/// arrivals form one `AcqRel` chain, whose last link publishes the generation.
pub(crate) struct Barrier {
    missing: CachePadded<AtomicUsize>,
    state: CachePadded<AtomicUsize>,
    parties: AtomicUsize,
    lock: Mutex<()>,
    released: Condvar,
}

impl Barrier {
    pub(crate) fn new(parties: usize) -> Self {
        Self {
            missing: CachePadded::new(AtomicUsize::new(parties)),
            state: CachePadded::new(AtomicUsize::new(0)),
            parties: AtomicUsize::new(parties),
            lock: Mutex::new(()),
            released: Condvar::new(),
        }
    }

    /// Gives up on parties that never started. The caller is a party that has yet to arrive.
    pub(crate) fn excuse(&self, absent: usize) {
        self.parties.fetch_sub(absent, Relaxed);
        self.missing.fetch_sub(absent, AcqRel);
    }

    /// Waits for all parties. The last to arrive runs `while_alone` before any goes on.
    pub(crate) fn wait(&self, while_alone: impl FnOnce()) {
        let generation = self.state.load(Relaxed) & !PARKED;
        if self.missing.fetch_sub(1, AcqRel) == 1 {
            while_alone();
            self.release(generation);
        } else if !spin_until(|| self.state.load(Acquire) & !PARKED != generation) {
            self.park(generation);
        }
    }

    fn release(&self, generation: usize) {
        self.missing.store(self.parties.load(Relaxed), Relaxed);
        if self.state.swap(generation.wrapping_add(GENERATION), Release) & PARKED != 0 {
            drop(self.lock.lock());
            self.released.notify_all();
        }
    }

    #[cold]
    fn park(&self, generation: usize) {
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        // A flag that lands on the next generation costs one needless wake-up call, no more.
        while self.state.fetch_or(PARKED, Acquire) & !PARKED == generation {
            guard = self.released.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
