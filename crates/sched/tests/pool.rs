//! The pool on real threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use convoy_sched::Pool;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn pool(threads: usize, multiplier: u16) -> Pool {
    Pool::with_multiplier(threads.try_into().unwrap(), multiplier.try_into().unwrap()).unwrap()
}

#[test]
fn map_keeps_the_order_of_its_items() {
    let mut pool = Pool::new(3.try_into().unwrap()).unwrap();
    let items = (0..500).map(|number: u32| number.to_string());
    assert_eq!(pool.map(items, |text| text.parse::<u32>().unwrap()), Vec::from_iter(0..500));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_unit_runs_once_and_after_the_node_before(
        threads in prop_oneof![9 => 1..7usize, 1 => 9..21usize],
        multiplier in 1..9u16,
        node_units in prop::collection::vec(prop_oneof![0..2usize, 2..70usize], 0..12),
    ) {
        let runs: Vec<Vec<_>> =
            node_units.iter().map(|&n| (0..n).map(|_| AtomicUsize::new(0)).collect()).collect();
        let ran_once = |node: &Vec<AtomicUsize>| node.iter().all(|runs| runs.load(Relaxed) == 1);
        let mut pool = pool(threads, multiplier);
        let mut done = pool.scratch(|| 0);
        let mut barriers = 0;
        pool.run_nodes(&mut done, &node_units, |done, node, range| {
            assert!(!range.is_empty() && runs[..node].iter().all(ran_once));
            *done += range.len();
            range.for_each(|unit| _ = runs[node][unit].fetch_add(1, Relaxed));
        }, || barriers += 1);
        prop_assert!(runs.iter().all(ran_once));
        prop_assert_eq!(done.iter_mut().map(|n| *n).sum::<usize>(), node_units.iter().sum());
        prop_assert_eq!(barriers, node_units.len().saturating_sub(1));
    }

    #[test]
    fn chunks_are_those_of_chunks_mut(
        threads in 1..5usize, len in 0..200usize, step in 1..40usize,
    ) {
        let mut data = vec![0; len];
        let mut pool = pool(threads, 3);
        let mut seen = pool.scratch(|| 0);
        pool.for_each_chunk(&mut data, step, |index, chunk| chunk.fill(index));
        pool.for_each_chunk_with(&mut seen, &mut data, step, |seen, _, chunk| {
            *seen += chunk.len();
            chunk.iter_mut().for_each(|value| *value += 1);
        });
        prop_assert_eq!(data, (0..len).map(|i| i / step + 1).collect::<Vec<_>>());
        prop_assert_eq!(seen.iter_mut().map(|n| *n).sum::<usize>(), len);
    }
}

#[test]
fn a_held_up_workers_chunks_are_stolen_from_the_back() {
    let caller = thread::current().id();
    let (helper_started, done) = (AtomicBool::new(false), AtomicUsize::new(0));
    let mut pool = pool(2, 4);
    let mut taken = pool.scratch(Vec::new);
    pool.for_each_range_with(&mut taken, 16, |taken, range| {
        let is_caller = thread::current().id() == caller;
        helper_started.fetch_or(!is_caller, Relaxed);
        while !helper_started.load(Relaxed) || !is_caller && done.load(Relaxed) < 7 {
            thread::yield_now();
        }
        taken.push((range.start, range.end));
        done.fetch_add(1, Relaxed);
    });
    let taken: Vec<_> = taken.iter_mut().map(std::mem::take).collect();
    assert_eq!(taken[0], [(0, 2), (2, 4), (4, 6), (6, 8), (14, 16), (12, 14), (10, 12)]);
    assert_eq!(taken[1], [(8, 10)]);
}

#[test]
fn a_helpers_panic_reaches_the_caller_and_the_pool_lives_on() {
    let caller = thread::current().id();
    let (panicking, later_nodes) = (AtomicBool::new(false), AtomicUsize::new(0));
    let mut pool = pool(3, 2);
    let mut scratch = pool.scratch(|| ());
    let work = |(): &mut (), node, _| {
        later_nodes.fetch_add(node, Relaxed);
        if thread::current().id() != caller {
            panicking.store(true, Relaxed);
            panic!("from a helper");
        }
        while !panicking.load(Relaxed) {
            thread::yield_now();
        }
    };
    let job = AssertUnwindSafe(|| pool.run_nodes(&mut scratch, &[6, 6, 6], work, || ()));
    assert_eq!(catch_unwind(job).unwrap_err().downcast_ref(), Some(&"from a helper"));
    assert_eq!(later_nodes.into_inner(), 0);

    let units = AtomicUsize::new(0);
    pool.for_each_range(100, |range| _ = units.fetch_add(range.len(), Relaxed));
    assert_eq!(units.into_inner(), 100);
}

#[test]
fn a_panic_in_a_node_of_one_unit_cuts_the_job_short() {
    let mut pool = pool(3, 2);
    let mut scratch = pool.scratch(|| ());
    for node_units in [[1, 6, 6], [6, 1, 6], [6, 1, 1]] {
        let work = |(): &mut (), node: usize, _| {
            assert!(node < 2, "the job went on");
            assert!(node_units[node] > 1, "alone");
        };
        let job = AssertUnwindSafe(|| pool.run_nodes(&mut scratch, &node_units, work, || ()));
        assert_eq!(catch_unwind(job).unwrap_err().downcast_ref(), Some(&"alone"));
    }
}

#[test]
fn hundreds_of_threads_and_the_largest_job_work() {
    let units = AtomicUsize::new(0);
    pool(300, 5).for_each_range(usize::MAX, |range| _ = units.fetch_add(range.len(), Relaxed));
    assert_eq!(units.into_inner(), usize::MAX);
}
