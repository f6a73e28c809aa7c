//! The thread transport.

mod conformance;

use convoy_comm::threads::Job;
use convoy_comm::{Comm, Error, Rank, Tag};

const PING: Tag<u8> = Tag::new(0);

fn job(ranks: usize) -> Job {
    Job::new(ranks.try_into().unwrap())
}

#[test]
fn conforms_with_and_without_buffering() {
    for ranks in conformance::RANK_COUNTS {
        job(ranks).run(conformance::run).unwrap();
        job(ranks).unbuffered().run(conformance::run).unwrap();
    }
}

#[test]
fn carries_over_two_gib() {
    job(2).run(conformance::over_two_gib).unwrap();
}

#[test]
fn unbuffered_sends_expose_a_protocol_that_needs_buffering() {
    let both_send_first = |comm: &Comm| {
        let other = Rank(1 - comm.rank().0);
        comm.send(other, PING, &[1])?;
        comm.receive_one(other, PING)
    };
    assert_eq!(job(2).run(both_send_first).unwrap(), [(Rank(1), 1), (Rank(0), 1)]);
    let failure = job(2).unbuffered().run(both_send_first).unwrap_err();
    assert_eq!(failure.cause, Error::Deadlock.to_string());
}

#[test]
fn waiting_for_a_rank_that_has_returned_is_a_deadlock() {
    let failure = job(3).run(|comm| if comm.rank().0 == 1 { Ok(()) } else { comm.barrier() });
    assert_eq!(failure.unwrap_err().cause, Error::Deadlock.to_string());
}

#[test]
fn an_error_or_a_panic_ends_the_job_and_names_its_rank() {
    let failure = job(4).run(|comm| match comm.rank().0 {
        2 => Err("out of luck".to_owned()),
        _ => comm.receive(Rank(2), PING).map_err(|error| error.to_string()),
    });
    assert_eq!(failure.unwrap_err().to_string(), "rank 2: out of luck");

    let failure = job(4).run(|comm| {
        assert!(comm.rank().0 != 3, "bad index");
        comm.barrier()
    });
    assert_eq!(failure.unwrap_err().to_string(), "rank 3: panicked: bad index");
}

#[test]
fn all_ranks_learn_of_every_link_and_its_added_latency() {
    let links = job(4).unbuffered().run(|comm| {
        if comm.rank().0 >= 2 {
            comm.add_latency(std::time::Duration::from_millis(1));
        }
        comm.measure_links()
    });
    let links = links.unwrap();
    assert!(links.iter().all(|own| *own == links[0]) && links[0].len() == 3, "{links:?}");
    assert!(links[0][2].latency > 0.9e-3 && links[0][2].bandwidth > 0.0, "{links:?}");
}

#[test]
fn a_rank_alone_is_a_job_of_its_own() {
    let gathered = job(3).run(|comm| {
        let all = comm.alone().all_gather(&[comm.rank().0])?;
        Ok::<_, Error>((comm.alone().rank(), Vec::from_iter(all.iter().flatten().copied())))
    });
    assert_eq!(gathered.unwrap(), [0, 1, 2].map(|own| (Rank::ROOT, vec![own])));
}
