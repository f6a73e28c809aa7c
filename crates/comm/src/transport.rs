//! What MPI and the thread transport each provide. All else is written once, above this trait.
#![expect(unsafe_code)]

use std::time::Duration;

use crate::address::TagId;
use crate::reduction::NumberType;
use crate::{Error, Rank, Reduction};

/// A transport's name for something that it has under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub usize);

/// A message that has reached this rank, or whose payload is ready to be fetched.
pub(crate) struct Arrival {
    pub source: Rank,
    pub tag: TagId,
    pub len: usize,
    /// The payload if it came along, in a buffer that the transport will reuse.
    pub inline: Option<Vec<u8>>,
    pub ticket: Option<Ticket>,
}

/// Moves bytes between ranks. No call waits, except for [`Transport::rest`].
///
/// A `start_` call returns a ticket if it is still using its buffers, which must then stay valid
/// and untouched until [`Transport::is_done`] says so or [`Transport::check`] fails.
pub(crate) trait Transport {
    /// # Safety
    ///
    /// `payload` is valid for as long as the trait describes.
    unsafe fn start_send(&mut self, to: Rank, tag: TagId, payload: *const [u8]) -> Option<Ticket>;

    /// The next message, whatever its source and tag. Each source's come in the order sent.
    fn next_arrival(&mut self) -> Option<Arrival>;

    /// # Safety
    ///
    /// `into` has room for `arrival.len` bytes, for as long as the trait describes.
    unsafe fn start_fetch(&mut self, arrival: Arrival, into: *mut u8) -> Option<Ticket>;

    /// `None` if the transport has no collectives of its own.
    ///
    /// # Safety
    ///
    /// What `collective` borrows is valid for as long as the trait describes, and its layouts
    /// describe its buffers and agree with those of the other ranks.
    unsafe fn start_collective(&mut self, _collective: &mut Collective) -> Option<Ticket> {
        None
    }

    /// A ticket is spent once this has returned true.
    fn is_done(&mut self, ticket: Ticket) -> bool;

    /// Fails once the job has.
    fn check(&self) -> Result<(), Error>;

    /// Gives up the core, for about `pause` or until something arrives.
    fn rest(&mut self, pause: Duration) -> Result<(), Error>;
}

/// The most bytes that a [`Collective`] may span: MPI counts in `i32`.
pub(crate) const COLLECTIVE_LIMIT: usize = i32::MAX as usize;

#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has its own collectives"))]
pub(crate) enum Collective<'a> {
    Barrier,
    Broadcast {
        root: Rank,
        bytes: &'a mut [u8],
    },
    Scatter {
        root: Rank,
        all: &'a [u8],
        layout: &'a Layout,
        mine: &'a mut [u8],
    },
    Gather {
        root: Rank,
        mine: &'a [u8],
        all: &'a mut [u8],
        layout: &'a Layout,
    },
    AllGather {
        mine: &'a [u8],
        all: &'a mut [u8],
        layout: &'a Layout,
    },
    AllToAll {
        sent: &'a [u8],
        to: &'a Layout,
        received: &'a mut [u8],
        from: &'a Layout,
    },
    AllReduce {
        reduction: Reduction,
        number: NumberType,
        count: usize,
        mine: &'a [u8],
        result: &'a mut [u8],
    },
}

/// Where each rank's part lies in a buffer, in bytes.
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has its own collectives"))]
pub(crate) struct Layout {
    pub lens: Vec<i32>,
    pub offsets: Vec<i32>,
}

impl Layout {
    /// `None` past [`COLLECTIVE_LIMIT`].
    pub(crate) fn new(lens: &[usize]) -> Option<Self> {
        (lens.iter().sum::<usize>() <= COLLECTIVE_LIMIT).then(|| {
            let lens: Vec<_> = lens.iter().map(|&len| len as i32).collect();
            let offsets = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
            Self { offsets: offsets.collect(), lens }
        })
    }
}
