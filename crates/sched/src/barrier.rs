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
/// arrivals form a tree of `AcqRel` chains, whose last link publishes the generation.
pub(crate) struct Barrier {
    /// Arrivals at one counter queue for its cache line, so many parties first meet in groups.
    groups: Box<[CachePadded<Countdown>]>,
    group_size: usize,
    /// Of the groups. A single one does without it.
    all: CachePadded<Countdown>,
    state: CachePadded<AtomicUsize>,
    lock: Mutex<()>,
    released: Condvar,
}

struct Countdown {
    missing: AtomicUsize,
    parties: AtomicUsize,
}

impl Countdown {
    fn new(parties: usize) -> CachePadded<Self> {
        CachePadded::new(Self {
            missing: AtomicUsize::new(parties),
            parties: AtomicUsize::new(parties),
        })
    }

    /// Says whether this was the last to arrive, and then starts again.
    fn arrive(&self) -> bool {
        let is_last = self.missing.fetch_sub(1, AcqRel) == 1;
        if is_last {
            self.missing.store(self.parties.load(Relaxed), Relaxed);
        }
        is_last
    }

    /// Like an arrival, for good.
    fn leave(&self) -> bool {
        self.parties.fetch_sub(1, Relaxed);
        self.arrive()
    }
}

impl Barrier {
    pub(crate) fn new(parties: usize, group_size: usize) -> Self {
        let firsts = (0..parties).step_by(group_size);
        let groups =
            Box::from_iter(firsts.map(|first| Countdown::new(group_size.min(parties - first))));
        Self {
            all: Countdown::new(groups.len()),
            groups,
            group_size,
            state: CachePadded::new(AtomicUsize::new(0)),
            lock: Mutex::new(()),
            released: Condvar::new(),
        }
    }

    /// Gives up on a `party` that never started. The caller is one that has yet to arrive.
    pub(crate) fn excuse(&self, party: usize) {
        let group = &self.groups[party / self.group_size];
        if group.leave() {
            _ = if group.parties.load(Relaxed) == 0 { self.all.leave() } else { self.all.arrive() };
        }
    }

    /// Waits for all parties. The last to arrive runs `while_alone` before any goes on.
    pub(crate) fn wait(&self, party: usize, while_alone: impl FnOnce()) {
        let generation = self.state.load(Relaxed) & !PARKED;
        if self.groups[party / self.group_size].arrive()
            && (self.groups.len() == 1 || self.all.arrive())
        {
            while_alone();
            self.release(generation);
        } else if !spin_until(|| self.state.load(Acquire) & !PARKED != generation) {
            self.park(generation);
        }
    }

    fn release(&self, generation: usize) {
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
