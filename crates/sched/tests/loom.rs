//! Model-checks the crate's own source, compiled against loom's primitives. Loom fails a test on a
//! deadlock and on an access that the memory orderings leave unsynchronised.
#![expect(unsafe_code)]

#[path = "../src/allocator.rs"]
mod allocator;
#[path = "../src/barrier.rs"]
mod barrier;
#[path = "../src/team.rs"]
mod team;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
    pub(crate) use loom::sync::{Arc, Condvar, Mutex};
    pub(crate) use loom::thread;

    /// One look reaches both ways out of the barrier: spinning and parking.
    pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
        ready()
    }
}

use loom::cell::UnsafeCell;
use sync::{Arc, thread};

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}

/// Plain memory, on which loom reports any race.
struct Counters(Vec<UnsafeCell<usize>>);

// SAFETY: loom runs one thread at a time, and panics before a racing access happens.
unsafe impl Sync for Counters {}

impl Counters {
    fn new(len: usize) -> Self {
        Self((0..len).map(|_| UnsafeCell::new(0)).collect())
    }

    fn bump(&self, index: usize) {
        // SAFETY: as for `Sync`.
        self.0[index].with_mut(|count| unsafe { *count += 1 });
    }

    fn read(&self) -> Vec<usize> {
        // SAFETY: as for `Sync`.
        self.0.iter().map(|cell| cell.with(|count| unsafe { *count })).collect()
    }
}

/// Runs `work` on `workers` threads, and returns what they shared.
fn together<T: Send + Sync + 'static>(workers: usize, shared: T, work: fn(&T, usize)) -> Arc<T> {
    let shared = Arc::new(shared);
    let others: Vec<_> = (1..workers)
        .map(|worker| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || work(&shared, worker))
        })
        .collect();
    work(&shared, 0);
    others.into_iter().for_each(|other| other.join().unwrap());
    shared
}

fn drain_together<const UNITS: usize>(workers: usize) {
    let state = (allocator::Allocator::new(workers, 2), Counters::new(UNITS));
    let state = together(workers, state, |(allocator, runs), worker| {
        let mut turn = allocator::Turn::default();
        allocator.begin(worker, &mut turn);
        allocator.drain((worker, turn), UNITS, |range| range.for_each(|unit| runs.bump(unit)));
    });
    assert_eq!(state.1.read(), [1; UNITS]);
}

#[test]
fn two_workers_run_each_unit_once() {
    model(4, || drain_together::<5>(2));
}

#[test]
fn three_workers_run_each_unit_once() {
    model(1, || drain_together::<4>(3));
}

fn reuse_the_barrier(parties: usize, group_size: usize) {
    let state = (barrier::Barrier::new(parties, group_size), Counters::new(1));
    let state = together(parties, state, |(barrier, rounds), party| {
        for round in 1..=2 {
            barrier.wait(party, || rounds.bump(0));
            assert_eq!(rounds.read(), [round]);
        }
    });
    assert_eq!(state.1.read(), [2]);
}

#[test]
fn a_barrier_of_two_can_be_reused_at_once() {
    model(8, || reuse_the_barrier(2, 2));
}

#[test]
fn a_barrier_of_three_can_be_reused_at_once() {
    model(1, || reuse_the_barrier(3, 3));
    model(1, || reuse_the_barrier(3, 2));
}

fn excuse_two_of_four(group_size: usize) {
    let state = (barrier::Barrier::new(4, group_size), Counters::new(1));
    let state = together(2, state, |(barrier, rounds), party| {
        if party == 0 {
            (2..4).for_each(|absent| barrier.excuse(absent));
        }
        barrier.wait(party, || rounds.bump(0));
    });
    assert_eq!(state.1.read(), [1]);
}

#[test]
fn a_barrier_opens_without_its_excused_parties() {
    model(8, || excuse_two_of_four(4));
    model(8, || excuse_two_of_four(3));
    model(8, || excuse_two_of_four(1));
}

#[test]
fn nodes_and_jobs_see_what_came_before() {
    model(2, || {
        let mut team = team::Team::spawn(2, 2).unwrap();
        assert_eq!(team.threads(), 2);
        let runs = Counters::new(3);
        let work = |_, _, range: std::ops::Range<usize>| range.for_each(|unit| runs.bump(unit));
        team.run(&[3, 1, 2], &work, &mut || ());
        team.run(&[1, 2, 1], &work, &mut || ());
        assert_eq!(runs.read(), [6, 3, 1]);
    });
}
