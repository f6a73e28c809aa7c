//! Deals the chunks of a job out to the ranks, with credit-based flow control.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::Pod;

use crate::{Comm, Error, Pending, Rank, Source, Tag};

/// Rank 0's end of a job in which all ranks work on chunks, which are ranges of items.
///
/// A rank has a credit for each chunk that it can hold, and gets one back with each result. So no
/// queue grows, and a fast rank gets more than a slow one. Only [`Dispatcher::finish`] waits, so
/// the other ranks may wait in their sends. They answer each chunk with one message, until an
/// empty one ends the job.
#[derive(Debug)]
pub struct Dispatcher<'c, T> {
    comm: &'c Comm,
    chunk_tag: Tag<T>,
    result_tag: Tag<T>,
    accounts: Vec<Account>,
    sends: Pending<'c, T>,
    receives: Pending<'c, T, Range<usize>>,
}

#[derive(Debug)]
struct Account {
    credits: usize,
    /// The chunks whose results have not begun to come back, oldest first.
    in_hand: VecDeque<Range<usize>>,
    items: usize,
}

impl<'c, T: Pod> Dispatcher<'c, T> {
    /// `credits` says how many chunks each rank holds at once.
    pub fn new(
        comm: &'c Comm,
        [chunk_tag, result_tag]: [Tag<T>; 2],
        credits: impl Fn(Rank) -> usize,
    ) -> Self {
        let open = |rank| Account { credits: credits(rank), in_hand: VecDeque::new(), items: 0 };
        let (accounts, sends, receives) =
            (comm.ranks().map(open).collect(), Pending::default(), Pending::default());
        Self { comm, chunk_tag, result_tag, accounts, sends, receives }
    }

    /// Who should get the next chunk, of the ranks that `may_take` one while they hold so many: the
    /// one with the most credits left, and among equals the one that has had the least.
    pub fn taker(&self, may_take: impl Fn(Rank, usize) -> bool) -> Option<Rank> {
        let standing = self.comm.ranks().zip(&self.accounts).filter_map(|(rank, account)| {
            let held = account.in_hand.len();
            (held < account.credits && may_take(rank, held))
                .then(|| (Reverse(account.credits - held), account.items, rank))
        });
        standing.min().map(|(.., rank)| rank)
    }

    /// Starts to send `rank` the `message` for a chunk.
    pub fn send(&mut self, rank: Rank, chunk: Range<usize>, message: Vec<T>) -> Result<(), Error> {
        self.sends.push((), self.comm.start_send(rank, self.chunk_tag, message)?);
        self.charge(rank, chunk);
        Ok(())
    }

    /// Notes that this rank works on a chunk itself.
    pub fn keep(&mut self, chunk: Range<usize>) {
        self.charge(self.comm.rank(), chunk);
    }

    /// Notes that it has finished one, and returns the oldest.
    ///
    /// # Panics
    ///
    /// If it has kept none.
    pub fn finish_own(&mut self) -> Range<usize> {
        self.settle(self.comm.rank())
    }

    /// Starts to receive the results that have come, while `buffer` has room for so many values.
    pub fn start_receives(
        &mut self,
        mut buffer: impl FnMut(usize) -> Option<Vec<T>>,
    ) -> Result<(), Error> {
        // Probed even with no buffer free, because that is how another rank's failure shows.
        while let Some(envelope) = self.comm.try_probe(Source::Any, self.result_tag)?
            && let Some(buffer) = buffer(envelope.len)
        {
            let request = self.comm.start_receive(envelope.source, self.result_tag, buffer)?;
            let chunk = self.settle(envelope.source);
            self.receives.push(chunk, request);
        }
        Ok(())
    }

    /// Passes on each result that has arrived whole, with the oldest chunk that its rank held.
    pub fn reap_results(&mut self, done: impl FnMut(Range<usize>, Vec<T>)) -> Result<(), Error> {
        self.receives.reap(done)
    }

    /// Passes on the buffer of each message that has left.
    pub fn reap_sends(&mut self, mut done: impl FnMut(Vec<T>)) -> Result<(), Error> {
        self.sends.reap(|(), buffer| done(buffer))
    }

    /// Whether any message is under way. MPI moves one only while it is polled.
    pub fn is_moving(&self) -> bool {
        !(self.sends.is_empty() && self.receives.is_empty())
    }

    /// Whether every result is in.
    pub fn is_settled(&self) -> bool {
        self.receives.is_empty() && self.accounts.iter().all(|account| account.in_hand.is_empty())
    }

    /// Ends a job that is settled, passes on the last buffers, and returns each rank's items.
    pub fn finish(mut self, mut done: impl FnMut(Vec<T>)) -> Result<Vec<usize>, Error> {
        self.sends.finish(|(), buffer| done(buffer))?;
        for rank in self.comm.ranks().filter(|&rank| rank != self.comm.rank()) {
            self.comm.send(rank, self.chunk_tag, &[])?;
        }
        Ok(self.accounts.iter().map(|account| account.items).collect())
    }

    fn charge(&mut self, Rank(rank): Rank, chunk: Range<usize>) {
        self.accounts[rank].items += chunk.len();
        self.accounts[rank].in_hand.push_back(chunk);
    }

    fn settle(&mut self, Rank(rank): Rank) -> Range<usize> {
        self.accounts[rank].in_hand.pop_front().expect("a rank returns only what it was given")
    }
}
