//! The MPI transport. Each test starts itself again under `mpirun`.
#![expect(clippy::print_stderr)]

mod conformance;

use std::time::{Duration, Instant};

use convoy_comm::{Comm, Error, Failure, Launch, Rank, Tag};
use mpi::topology::Color;
use mpi::traits::{Communicator, Destination, Source};
use test_support::mpirun;

fn report(failure: &Failure) -> i32 {
    eprintln!("reported {failure}");
    7
}

fn passes(rank_counts: &[usize], body: fn(&Comm) -> Result<(), Error>) {
    match Launch::detect() {
        Some(_) => convoy_comm::mpi::run(body, report).unwrap(),
        None => rank_counts.iter().copied().for_each(mpirun::assert_this_test_passes),
    }
}

/// Asserts that a job of three ends with the exit code of `report`, which was called once.
fn fails(expected: &str, body: fn(&Comm) -> Result<(), Error>) {
    if Launch::detect().is_some() {
        return convoy_comm::mpi::run(body, report).unwrap();
    }
    let output = mpirun::rerun_this_test(3);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(7), "{stderr}");
    assert_eq!(stderr.matches("reported").count(), 1, "{stderr}");
    assert!(stderr.contains(&format!("reported {expected}")), "{stderr}");
}

#[test]
fn conforms() {
    passes(&conformance::RANK_COUNTS, conformance::run);
}

#[test]
fn carries_over_two_gib() {
    passes(&[2], conformance::over_two_gib);
}

#[test]
fn a_panic_ends_the_job() {
    fails("rank 2: panicked: bad index", |comm| {
        assert!(comm.rank().0 != 2, "bad index");
        comm.barrier()
    });
}

#[test]
fn an_error_on_every_rank_is_reported_once() {
    fails("rank ", |comm| comm.send(Rank(9), Tag::<u8>::new(0), &[]));
}

#[test]
fn an_error_ends_the_job_while_rank_zero_is_busy() {
    fails("rank 1: there is no rank 9", |comm| {
        if comm.rank() == Rank::ROOT {
            std::thread::sleep(Duration::from_secs(3600));
        }
        comm.send(Rank(9), Tag::<u8>::new(0), &[])
    });
}

#[test]
fn a_rank_that_computes_or_a_rank_zero_that_sleeps_outlasts_the_timeout() {
    if Launch::detect().is_none() {
        return mpirun::assert_this_test_passes(3);
    }
    let (timeout, start) = (Duration::from_secs(2), Instant::now());
    let body = |comm: &Comm| {
        match comm.rank().0 {
            0 => std::thread::sleep(2 * timeout),
            1 => while start.elapsed() < 2 * timeout {},
            _ => {}
        }
        conformance::run(comm)
    };
    convoy_comm::mpi::run_with_timeout(Some(timeout), body, report).unwrap();
}

#[test]
fn a_host_programs_communicator_is_adopted_and_its_messages_left_alone() {
    if Launch::detect().is_none() {
        return mpirun::assert_this_test_passes(5);
    }
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    let half = world.split_by_color(Color::with_value(world.rank() % 2)).unwrap();
    if half.rank() == 0 {
        half.process_at_rank(1).send_with_tag(&42u32, 2);
    }
    let comm = convoy_comm::mpi::adopt(&half).unwrap();
    assert_eq!((comm.rank().0, comm.size()), (half.rank() as usize, half.size() as usize));
    conformance::run(&comm).unwrap();
    if half.rank() == 1 {
        assert_eq!(half.process_at_rank(0).receive::<u32>().0, 42);
    }
}
