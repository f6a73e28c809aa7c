//! What the ranks settle before a run, and the run itself.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use comm::{Comm, Link, Rank};

use crate::buffers::Stock;
use crate::hand::Hand;
use crate::protocol::IN_HAND;
use crate::{Error, follower, leader};

/// MPI moves a message only while it is polled. So a rank polls as often as its link carries this,
/// which any socket's buffer holds.
const BYTES_BETWEEN_POLLS: f64 = 65_536.0;
const POLL_SECONDS: [f64; 2] = [1e-4, 1e-3];

/// What a rank does for itself. By default nothing, but rank 0 always does both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// It reads its chunks.
    pub reads: bool,
    /// It writes their results.
    pub writes: bool,
}

/// What is done to a chunk, which each function is told by its number. All but `lens` run on threads
/// of their own, and only on ranks that have the [`Access`].
#[derive(Debug)]
pub struct Work<Lens, Read, Computers, Write> {
    /// The floats of its input, and of its output.
    pub lens: Lens,
    /// Fills the input. Each rank's calls come in the order of the chunks.
    pub read: Read,
    /// Each turns an input into an output.
    pub computers: Computers,
    /// Takes the output. The calls come in any order.
    pub write: Write,
}

/// One rank, as all know it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Seat {
    pub computers: usize,
    reads: usize,
    writes: usize,
    is_remote: usize,
}

impl Seat {
    pub fn credits(self) -> usize {
        IN_HAND * self.computers
    }

    pub fn access(self) -> Access {
        Access { reads: self.reads == 1, writes: self.writes == 1 }
    }

    /// How many of a chunk's floats cross the network.
    pub fn traffic(self, [input, output]: [usize; 2]) -> usize {
        self.is_remote * ((1 - self.reads) * input + (1 - self.writes) * output)
    }
}

/// One rank's part in any number of runs. After an error on any rank, the job is over.
#[derive(Debug)]
pub struct Dealer<'c> {
    comm: &'c Comm,
    seats: Vec<Seat>,
    /// In bytes a second, of the slowest link that values may cross.
    bandwidth: f64,
    own: Stock,
    /// On rank 0, for values on their way to or from others.
    passing: Stock,
}

impl<'c> Dealer<'c> {
    /// For a rank with so many `computers`, of which it has at least one. Collective.
    pub fn new(comm: &'c Comm, access: Access, computers: usize) -> Result<Self, Error> {
        let is_root = comm.rank() == Rank::ROOT;
        let seat = Seat {
            computers,
            reads: (access.reads || is_root).into(),
            writes: (access.writes || is_root).into(),
            is_remote: (comm.host_ranks()[0] != Rank::ROOT).into(),
        };
        let seats = comm.all_gather(&[seat])?.into_values();
        let uses_links = seats.iter().any(|seat| seat.traffic([1, 1]) > 0);
        let links = if uses_links { comm.measure_links()? } else { Vec::new() };
        let bandwidth =
            links.into_iter().reduce(Link::worse).map_or(f64::INFINITY, |it| it.bandwidth);
        let (own, passing) = (Stock::new(seat.credits()), Stock::new(IN_HAND));
        Ok(Self { comm, seats, bandwidth, own, passing })
    }

    /// How many chunks all ranks hold at once.
    pub fn capacity(&self) -> usize {
        self.seats.iter().map(|seat| seat.credits()).sum()
    }

    /// The most chunks that a rank with so many `computers` keeps in memory.
    pub fn chunks_kept(comm: &Comm, computers: usize) -> usize {
        IN_HAND * (computers + usize::from(comm.rank() == Rank::ROOT && comm.size() > 1))
    }

    /// Does the `work` on so many `chunks`. Rank 0's `on_done` is told who has computed each. All ranks
    /// call this, and return once they have nothing left to write.
    pub fn run<E: From<Error> + Send>(
        &mut self,
        chunks: usize,
        work: Work<
            impl Fn(usize) -> [usize; 2],
            impl FnMut(usize, &mut [f32]) -> Result<(), E> + Send,
            impl IntoIterator<Item = impl FnMut(usize, &[f32], &mut [f32]) -> Result<(), E> + Send>,
            impl FnMut(usize, &[f32]) -> Result<(), E> + Send,
        >,
        on_done: impl FnMut(Rank, usize),
    ) -> Result<(), E> {
        let Self { comm, ref seats, bandwidth, ref mut own, ref mut passing } = *self;
        let [least, most] = POLL_SECONDS;
        let polls = [most, (BYTES_BETWEEN_POLLS / bandwidth).clamp(least, most)];
        let (tracer, Work { lens, read, computers, write }) = (comm.tracer(), work);
        std::thread::scope(|scope| {
            let mut hand = Hand::start(
                scope,
                (&tracer, &lens, own),
                polls.map(Duration::from_secs_f64),
                (read, computers, write),
            )?;
            match comm.rank() {
                Rank::ROOT => {
                    leader::lead(comm, (seats, bandwidth), chunks, (&mut hand, passing), on_done)
                }
                Rank(own) => follower::follow(comm, seats[own].access(), &mut hand),
            }
        })
    }
}
