//! Who gets the next chunk: the rank with the most room, unless rank 0 would finish it sooner.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use comm::Rank;

use crate::dealer::Seat;

/// The bytes that one core passes through TCP in a second. A chunk that computes faster costs rank 0
/// more to send away than to keep.
const TCP_RATE: f64 = 1e9;

/// Rank 0's first chunks fault its buffers in. Until it has done so many, a journey must pay several times over.
const WARM_UP: usize = 3;

pub(crate) struct Pace<'a> {
    start: Instant,
    seats: &'a [Seat],
    bandwidth: f64,
    accounts: Vec<Account>,
}

#[derive(Clone, Default)]
struct Account {
    held: Vec<Held>,
    taken: usize,
    /// The seconds that it took for each chunk, when it last finished one.
    seconds: Option<f64>,
}

#[derive(Clone, Copy)]
struct Held {
    chunk: usize,
    since: Instant,
    /// The chunks that the rank then had, with this one.
    queue: usize,
}

impl<'a> Pace<'a> {
    pub fn new(seats: &'a [Seat], bandwidth: f64) -> Self {
        Self {
            start: Instant::now(),
            seats,
            bandwidth,
            accounts: vec![Account::default(); seats.len()],
        }
    }

    pub fn is_idle(&self) -> bool {
        self.accounts.iter().all(|account| account.held.is_empty())
    }

    /// For the first of the `undealt` chunks, which has these `lens`. Among equals, it is the rank that has had the least.
    pub fn taker(
        &self,
        lens: [usize; 2],
        undealt: usize,
        now: Instant,
        can_serve: impl Fn(Seat) -> bool,
    ) -> Option<Rank> {
        // Until rank 0 has finished a chunk, it is only known that one takes it longer than so far.
        let home = &self.accounts[0];
        let so_far = home.held.first().map_or(0.0, |held| (now - held.since).as_secs_f64());
        let at_home = home.seconds.unwrap_or(so_far);
        let all_at_home = at_home * (undealt + home.held.len()) as f64;
        let doubt = (1 + WARM_UP.saturating_sub(home.taken - home.held.len())) as f64;
        let pays = |seat: Seat, account: &Account| {
            let bytes = doubt * (seat.traffic(lens) * size_of::<f32>()) as f64;
            let (travel, queue) = (bytes / self.bandwidth, account.held.len() as f64 + 1.0);
            let there = f64::max(queue * account.seconds.unwrap_or(0.0), queue * travel + at_home);
            at_home >= bytes / TCP_RATE && there <= all_at_home
        };
        let standing = (0..).zip(self.seats.iter().zip(&self.accounts)).filter_map(
            |(rank, (&seat, account))| {
                let held = account.held.len();
                // The last chunks wait for ranks that are idle, so as not to queue behind a slow one.
                let room =
                    if undealt >= self.seats.len() { seat.credits() } else { seat.computers };
                (held < room && (rank == 0 || can_serve(seat) && pays(seat, account)))
                    .then(|| (Reverse(seat.credits() - held), account.taken, Rank(rank)))
            },
        );
        standing.min().map(|(.., rank)| rank)
    }

    pub fn dealt(&mut self, Rank(rank): Rank, chunk: usize, since: Instant) {
        let account = &mut self.accounts[rank];
        account.held.push(Held { chunk, since, queue: account.held.len() + 1 });
        account.taken += 1;
    }

    pub fn done(&mut self, rank: Rank, chunk: usize, now: Instant) {
        let Held { since, queue, .. } = self.release(rank, chunk);
        self.accounts[rank.0].seconds = Some((now - since).as_secs_f64() / queue as f64);
    }

    /// Rank 0 may have to read and write a chunk wherever it goes, so only the time of `computing` counts. That is
    /// too long where its threads share a core, which its pace so far shows.
    pub fn done_at_home(&mut self, chunk: usize, computing: Duration, now: Instant) {
        self.release(Rank::ROOT, chunk);
        let home = &mut self.accounts[0];
        let so_far =
            (now - self.start) / u32::try_from(home.taken - home.held.len()).unwrap_or(u32::MAX);
        home.seconds = Some(so_far.min(computing / self.seats[0].computers as u32).as_secs_f64());
    }

    fn release(&mut self, Rank(rank): Rank, chunk: usize) -> Held {
        let held = &mut self.accounts[rank].held;
        held.remove(
            held.iter()
                .position(|it| it.chunk == chunk)
                .expect("a rank returns only what it was dealt"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 12 MB, which cross a link of 1 Gbit/s in a tenth of a second.
    const LENS: [usize; 2] = [1_500_000; 2];

    /// Who gets one of the `undealt` while rank 0 is busy, once it has taken so many seconds for a chunk.
    fn taker(is_shared: bool, at_home: f64, there: Option<f64>, undealt: usize) -> Option<Rank> {
        let seats =
            [[1, 1, 1, 0], [1, is_shared.into(), is_shared.into(), 1_usize]].map(bytemuck::cast);
        let (mut pace, start) = (Pace::new(&seats, 1.2e8), Instant::now());
        let each = Duration::from_secs_f64(at_home);
        (0..WARM_UP + 2).for_each(|chunk| pace.dealt(Rank::ROOT, chunk, start));
        (0..WARM_UP).for_each(|chunk| {
            pace.done_at_home(chunk, 2 * each, start + each * (chunk as u32 + 1));
        });
        if let Some(seconds) = there {
            pace.dealt(Rank(1), 3, start);
            pace.done(Rank(1), 3, start + Duration::from_secs_f64(seconds));
        }
        pace.taker(LENS, undealt, start, |_| true)
    }

    #[test]
    fn a_host_gets_no_chunk_that_rank_0_would_finish_sooner() {
        for (is_shared, at_home, there, undealt, is_sent) in [
            (false, 0.02, None, 20, true),
            // The rest takes rank 0 less than the journey.
            (false, 0.02, None, 3, false),
            (true, 0.02, None, 3, true),
            // Sending it takes rank 0 longer than computing it.
            (false, 0.005, None, 1000, false),
            (true, 0.005, None, 1000, true),
            // A slow rank gets work, but not the last.
            (true, 0.1, Some(1.0), 20, true),
            (true, 0.1, Some(1.0), 3, false),
        ] {
            assert_eq!(taker(is_shared, at_home, there, undealt), is_sent.then_some(Rank(1)));
        }
    }
}
