//! What every transport must do, on any number of ranks and without buffering.

use convoy_comm::{Comm, Error, Parts, Rank, Reducible, Reduction, Source, Tag};

pub const RANK_COUNTS: [usize; 4] = [1, 2, 3, 5];

const NUMBERS: Tag<u32> = Tag::new(1);
const OTHER_NUMBERS: Tag<u32> = Tag::new(15_999);
const BYTES: Tag<u8> = Tag::new(2);

/// On both sides of each size at which a transport changes its method.
const LENGTHS: [usize; 7] = [0, 1, 1000, 1001, 16_384, 3, 300_000];

pub fn run(comm: &Comm) -> Result<(), Error> {
    let checks = [
        messages_keep_their_order,
        tags_do_not_mix,
        any_source_hears_everyone,
        a_probe_leaves_the_message,
        a_wrong_length_is_an_error,
        a_dropped_receive_takes_nothing,
        receives_advance_during_a_barrier,
        a_flood_of_sends_gets_through,
        nobody_leaves_a_barrier_early,
        rooted_collectives,
        collectives_between_all,
        reductions,
        misuse_is_an_error,
        one_host_holds_all,
    ];
    checks.iter().try_for_each(|check| check(comm).and_then(|()| comm.barrier()))
}

fn neighbours(comm: &Comm) -> (Rank, Rank) {
    let step = |by| Rank((comm.rank().0 + by) % comm.size());
    (step(comm.size() - 1), step(1))
}

fn numbers(from: Rank, len: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 7 + len + from.0 * 1_000_000) as u32).collect()
}

fn messages_keep_their_order(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    let sends = LENGTHS.map(|len| comm.start_send(after, NUMBERS, numbers(comm.rank(), len)));
    for len in LENGTHS {
        assert_eq!(comm.receive(before, NUMBERS)?, (before, numbers(before, len)));
    }
    for (send, len) in sends.into_iter().zip(LENGTHS) {
        assert_eq!(send?.wait()?, (after, numbers(comm.rank(), len)));
    }

    let receives = LENGTHS.map(|len| comm.start_receive(before, NUMBERS, vec![0; len]));
    for len in LENGTHS {
        comm.send(after, NUMBERS, &numbers(comm.rank(), len))?;
    }
    for (receive, len) in receives.into_iter().zip(LENGTHS).rev() {
        assert_eq!(receive?.wait()?, (before, numbers(before, len)));
    }
    Ok(())
}

fn tags_do_not_mix(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    let first = comm.start_send(after, NUMBERS, vec![1])?;
    let second = comm.start_send(after, OTHER_NUMBERS, vec![2])?;
    assert_eq!(comm.receive_one(before, OTHER_NUMBERS)?.1, 2);
    assert_eq!(comm.receive_one(before, NUMBERS)?.1, 1);
    first.wait().and(second.wait()).map(drop)
}

fn any_source_hears_everyone(comm: &Comm) -> Result<(), Error> {
    let len = |rank: Rank| rank.0 * 700;
    let send = comm.start_send(Rank::ROOT, NUMBERS, numbers(comm.rank(), len(comm.rank())))?;
    if comm.rank() == Rank::ROOT {
        let heard = comm.ranks().map(|_| comm.receive(Source::Any, NUMBERS));
        let mut heard = heard.collect::<Result<Vec<_>, _>>()?;
        heard.sort();
        assert_eq!(
            heard,
            Vec::from_iter(comm.ranks().map(|rank| (rank, numbers(rank, len(rank)))))
        );
    }
    send.wait().map(drop)
}

fn a_probe_leaves_the_message(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    for len in LENGTHS {
        assert_eq!(comm.try_probe(Source::Any, NUMBERS)?, None);
        comm.barrier()?;
        let send = comm.start_send(after, NUMBERS, numbers(comm.rank(), len))?;
        let envelope = comm.probe(Source::Any, NUMBERS)?;
        assert_eq!((envelope.source, envelope.len), (before, len));
        assert_eq!(comm.try_probe(before, NUMBERS)?, Some(envelope));
        assert_eq!(comm.receive(before, NUMBERS)?.1, numbers(before, len));
        send.wait()?;
    }
    Ok(())
}

fn a_wrong_length_is_an_error(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    for (sent, room) in [(3, 2), (2, 3), (0, 1), (100_000, 2), (100_000, 50_000), (2, 50_000)] {
        let send = comm.start_send(after, NUMBERS, vec![1; sent])?;
        let mut guarded = vec![0; 100_000];
        let error = comm.receive_into(before, NUMBERS, &mut guarded[..room]).unwrap_err();
        let (sent, room) = (sent * 4, room * 4);
        assert_eq!(
            error.to_string(),
            format!("{before} sent {sent} bytes where {room} were expected")
        );
        assert!(guarded.iter().all(|&value| value == 0));
        send.wait()?;
    }
    let send = comm.start_send(after, BYTES, vec![0; 6])?;
    let as_numbers = comm.receive(before, Tag::<u32>::new(BYTES.id()));
    assert!(matches!(as_numbers, Err(Error::WrongLength { actual: 6, .. })));
    send.wait().map(drop)
}

fn a_dropped_receive_takes_nothing(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    assert!(!comm.start_receive(before, NUMBERS, vec![0])?.test()?);
    comm.barrier()?;
    let mut receive = comm.start_receive(before, NUMBERS, vec![0])?;
    comm.send(after, NUMBERS, &[9])?;
    while !receive.test()? {
        std::thread::yield_now();
    }
    assert_eq!(receive.wait()?.1, [9]);
    Ok(())
}

fn receives_advance_during_a_barrier(comm: &Comm) -> Result<(), Error> {
    let last = Rank(comm.size() - 1);
    let receive =
        (comm.rank() == last).then(|| comm.start_receive(Rank::ROOT, BYTES, vec![0; 1 << 20]));
    if comm.rank() == Rank::ROOT {
        comm.send(last, BYTES, &vec![5; 1 << 20])?;
    }
    comm.barrier()?;
    if let Some(receive) = receive {
        assert_eq!(receive?.wait()?.1, vec![5; 1 << 20]);
    }
    Ok(())
}

fn a_flood_of_sends_gets_through(comm: &Comm) -> Result<(), Error> {
    let (before, after) = neighbours(comm);
    let sends: Vec<_> =
        (0..3000).map(|index| comm.start_send(after, NUMBERS, vec![index])).collect();
    for index in 0..3000 {
        assert_eq!(comm.receive_one(before, NUMBERS)?.1, index);
    }
    sends.into_iter().try_for_each(|send| send?.wait().map(drop))
}

fn nobody_leaves_a_barrier_early(comm: &Comm) -> Result<(), Error> {
    let late = Rank(comm.size() - 1);
    if comm.rank() == late {
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert_eq!(comm.try_probe(Source::Any, NUMBERS)?, None);
    }
    comm.barrier()?;
    let send = comm.start_send(late, NUMBERS, vec![0])?;
    for rank in comm.ranks().filter(|_| comm.rank() == late) {
        comm.receive_one(rank, NUMBERS)?;
    }
    send.wait().map(drop)
}

/// Uneven, and empty for some ranks; or empty for all.
fn uneven(comm: &Comm, scale: usize) -> Parts<u32> {
    comm.ranks().map(|rank| numbers(rank, rank.0 % 3 * scale)).collect()
}

fn rooted_collectives(comm: &Comm) -> Result<(), Error> {
    for (root, scale) in comm.ranks().flat_map(|root| [0, 2, 9000].map(|scale| (root, scale))) {
        let mut values = numbers(comm.rank(), if comm.rank() == root { scale } else { 5 });
        comm.broadcast(root, &mut values)?;
        assert_eq!(values, numbers(root, scale));

        let on_root = if comm.rank() == root { uneven(comm, scale) } else { Parts::default() };
        let mine = comm.scatter(root, &on_root)?;
        assert_eq!(mine, uneven(comm, scale)[comm.rank()]);
        assert_eq!(comm.gather(root, &mine)?, on_root);
    }
    Ok(())
}

fn collectives_between_all(comm: &Comm) -> Result<(), Error> {
    for scale in [0, 2, 9000] {
        assert_eq!(comm.all_gather(&uneven(comm, scale)[comm.rank()])?, uneven(comm, scale));

        let part = |from: Rank, to: Rank| {
            vec![(from.0 * 16 + to.0) as u8; from.0 * (to.0 + 1) % 4 * scale]
        };
        let sent = comm.ranks().map(|to| part(comm.rank(), to)).collect();
        let expected = comm.ranks().map(|from| part(from, comm.rank())).collect();
        assert_eq!(comm.all_to_all::<u8>(&sent)?, expected);
    }
    Ok(())
}

fn reductions(comm: &Comm) -> Result<(), Error> {
    /// Rank 0 gives `odd_one`, which the wrong signedness would misplace, and the others `usual`.
    fn check<T>(comm: &Comm, odd_one: T, usual: T) -> Result<(), Error>
    where
        T: Reducible + PartialOrd + std::iter::Sum + std::fmt::Debug,
    {
        let values = Vec::from_iter(comm.ranks().map(|r| if r.0 == 0 { odd_one } else { usual }));
        let mut sorted = values.clone();
        sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
        for (reduction, expected) in [
            (Reduction::Sum, values.iter().copied().sum()),
            (Reduction::Min, sorted[0]),
            (Reduction::Max, sorted[comm.size() - 1]),
        ] {
            for len in [0, 1, 100] {
                let mut mine = vec![values[comm.rank().0]; len];
                comm.all_reduce(reduction, &mut mine)?;
                assert_eq!(mine, vec![expected; len]);
            }
        }
        Ok(())
    }
    check(comm, -1.5f32, 0.25)?;
    check(comm, -1.5f64, 0.25)?;
    check(comm, -7i32, 3)?;
    check(comm, -7i64 << 40, 3)?;
    check(comm, 1u32 << 31, 3)?;
    check(comm, 1u64 << 63, 3)
}

fn misuse_is_an_error(comm: &Comm) -> Result<(), Error> {
    let outside = Rank(comm.size());
    assert!(matches!(comm.send(outside, BYTES, &[]), Err(Error::NoSuchRank { .. })));
    assert!(matches!(comm.receive(outside, BYTES), Err(Error::NoSuchRank { .. })));
    assert!(matches!(comm.broadcast(outside, &mut vec![0u8]), Err(Error::NoSuchRank { .. })));

    let none = Parts::<u8>::default();
    assert!(matches!(comm.scatter(Rank::ROOT, &none), Err(Error::WrongPartCount { .. })));
    assert!(matches!(comm.all_to_all(&none), Err(Error::WrongPartCount { .. })));
    let uneven = comm.all_reduce(Reduction::Sum, &mut vec![0u32; comm.rank().0]);
    assert_eq!(matches!(uneven, Err(Error::WrongLength { .. })), comm.size() > 1);
    Ok(())
}

fn one_host_holds_all(comm: &Comm) -> Result<(), Error> {
    assert_eq!(comm.host_ranks(), Vec::from_iter(comm.ranks()));
    assert!(comm.core_share()?.threads <= std::thread::available_parallelism().unwrap());
    Ok(())
}

/// For two ranks. Lengths and offsets pass 2³¹ bytes, in each way that such a transfer can take.
pub fn over_two_gib(comm: &Comm) -> Result<(), Error> {
    const LEN: usize = (1 << 31) + 12_345;
    const MARKS: [usize; 4] = [0, (1 << 30) + 1, 1 << 31, LEN - 1];
    let marked = || {
        // Untouched zero pages cost no memory.
        let mut bytes = vec![0u8; LEN];
        MARKS.iter().zip(1..).for_each(|(&at, mark)| bytes[at] = mark);
        bytes
    };
    let check =
        |bytes: &[u8]| assert_eq!((bytes.len(), MARKS.map(|at| bytes[at])), (LEN, [1, 2, 3, 4]));

    if comm.rank() == Rank::ROOT {
        comm.send(Rank(1), BYTES, &marked())?;
        comm.broadcast(Rank::ROOT, &mut marked())?;
        comm.gather(Rank(1), &marked())?;
        check(&comm.scatter(Rank(1), &Parts::default())?);
        check(&comm.all_to_all(&Parts::from_iter([[8u8], [9]]))?[Rank(1)]);
    } else {
        let mut bytes = comm.receive(Rank::ROOT, BYTES)?.1;
        check(&bytes);
        MARKS.iter().for_each(|&at| bytes[at] = 0);
        comm.broadcast(Rank::ROOT, &mut bytes)?;
        check(&bytes);
        drop(bytes);
        let parts = comm.gather(Rank(1), &[7u8])?;
        check(&parts[Rank::ROOT]);
        assert_eq!(comm.scatter(Rank(1), &parts)?, [7]);
        assert_eq!(comm.all_to_all(&parts)?.into_values(), [9, 7]);
    }

    // An all-reduce goes in pieces long before that size.
    let mut values = Vec::from_iter(0..20_000_000u32);
    comm.all_reduce(Reduction::Sum, &mut values)?;
    assert!(values.into_iter().eq((0..40_000_000).step_by(2)));
    Ok(())
}
