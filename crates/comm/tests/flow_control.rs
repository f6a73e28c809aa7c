//! The dispatcher and the outbox, with sends that wait for their receives.

use convoy_comm::threads::Job;
use convoy_comm::{Comm, Dispatcher, Error, Outbox, Rank, Tag};

const CHUNK: Tag<u64> = Tag::new(0);
const RESULT: Tag<u64> = Tag::new(1);
const GO: Tag<u8> = Tag::new(2);

#[test]
fn a_rank_that_is_held_back_gets_only_its_credits() {
    const ITEMS: usize = 40;
    const CREDITS: usize = 2;
    const SLOW: Rank = Rank(2);

    let lead = |comm: &Comm| {
        let credits = |rank| if rank == Rank::ROOT { 0 } else { CREDITS };
        let mut dispatcher = Dispatcher::new(comm, [CHUNK, RESULT], credits);
        let (mut squares, mut next, mut is_held) = (vec![None; ITEMS], 0, true);
        while next < ITEMS || !dispatcher.is_settled() {
            while let Some(rank) = dispatcher.taker(|_, _| next < ITEMS) {
                dispatcher.send(rank, next..next + 1, vec![next as u64])?;
                next += 1;
            }
            dispatcher.start_receives(|len| Some(vec![0; len]))?;
            dispatcher.reap_results(|chunk, result| squares[chunk.start] = Some(result[0]))?;
            dispatcher.reap_sends(drop)?;
            if is_held && squares.iter().flatten().count() == ITEMS - CREDITS {
                comm.send(SLOW, GO, &[])?;
                is_held = false;
            }
            std::thread::yield_now();
        }
        assert_eq!(dispatcher.finish(drop)?, [0, ITEMS - CREDITS, CREDITS]);
        assert_eq!(squares, Vec::from_iter((0..ITEMS as u64).map(|item| Some(item * item))));
        Ok::<_, Error>(())
    };
    let job = Job::new(3.try_into().unwrap()).unbuffered();
    job.run(|comm| {
        if comm.rank() == Rank::ROOT {
            return lead(comm);
        } else if comm.rank() == SLOW {
            comm.receive(Rank::ROOT, GO)?;
        }
        while let [item] = comm.receive(Rank::ROOT, CHUNK)?.1[..] {
            comm.send(Rank::ROOT, RESULT, &[item * item])?;
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn an_outbox_runs_ahead_by_its_depth_and_no_further() {
    let run_ahead_by = |messages: u64| {
        Job::new(2.try_into().unwrap()).unbuffered().run(|comm| {
            if comm.rank() == Rank::ROOT {
                let mut outbox = Outbox::new(comm, Rank(1), CHUNK, 2, 1);
                (0..messages).try_for_each(|number| outbox.send(&[number]))?;
                comm.send(Rank(1), GO, &[])?;
                return outbox.flush().map(|()| Vec::new());
            }
            comm.receive(Rank::ROOT, GO)?;
            (0..messages).map(|_| Ok(comm.receive_one(Rank::ROOT, CHUNK)?.1)).collect()
        })
    };
    assert_eq!(run_ahead_by(2).unwrap()[1], [0, 1]);
    assert_eq!(run_ahead_by(3).unwrap_err().cause, Error::Deadlock.to_string());
}
