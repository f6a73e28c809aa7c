//! Typed, tagged messages and collectives, over MPI or between threads.
//!
//! Distributed code is written once, against [`Comm`], and runs on either transport: [`threads`]
//! runs the ranks inside one process, and the module `mpi` (behind the feature of that name) runs
//! them under a launcher. On both, a waiting rank gives up its core, and an error or a panic on one
//! rank ends the job with one [`Failure`].
//!
//! ```
//! use convoy_comm::{Error, Rank, Reduction, Tag, threads};
//!
//! const GREETING: Tag<u8> = Tag::new(0);
//!
//! let totals = threads::Job::new(3.try_into()?).run(|comm| {
//!     if comm.rank() == Rank::ROOT {
//!         comm.send(Rank(2), GREETING, b"hello")?;
//!     } else if comm.rank() == Rank(2) {
//!         assert_eq!(comm.receive(Rank::ROOT, GREETING)?.1, b"hello");
//!     }
//!     let mut total = [comm.rank().0 as u64];
//!     comm.all_reduce(Reduction::Sum, &mut total)?;
//!     Ok::<_, Error>(total[0])
//! })?;
//! assert_eq!(totals, [3, 3, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod backoff;
mod collective;
mod cores;
mod delay;
mod devices;
mod dispatcher;
mod error;
mod launcher;
mod link;
mod mailbox;
mod memory;
#[cfg(feature = "mpi")]
pub mod mpi;
mod parts;
mod pending;
mod point_to_point;
mod reduction;
pub mod threads;
mod trace;
mod transport;

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::time::Duration;

pub use address::{Envelope, Rank, Source, Tag};
pub use cores::CoreShare;
pub use dispatcher::Dispatcher;
pub use error::{Error, Failure};
pub use launcher::{Launch, Launcher};
pub use link::Link;
pub use memory::{Room, Shortfall};
pub use parts::Parts;
pub use pending::{Outbox, Pending};
pub use point_to_point::Request;
pub use reduction::{Reducible, Reduction};
pub use trace::{Activity, Span, Trace, Tracer};

/// One rank's connection to the others. It stays on the thread that made it.
///
/// Messages from one rank with one tag arrive in the order sent. A send may wait until the message
/// is received, so a protocol must not count on buffering. Collectives must be called by all ranks,
/// in the same order.
pub struct Comm {
    rank: Rank,
    size: usize,
    host_ranks: Vec<Rank>,
    mailbox: RefCell<mailbox::Mailbox>,
    alone: OnceCell<Box<Self>>,
}

impl Comm {
    fn new(
        transport: impl transport::Transport + 'static,
        rank: Rank,
        size: usize,
        host_ranks: Vec<Rank>,
    ) -> Self {
        let mailbox = RefCell::new(mailbox::Mailbox::new(Box::new(transport)));
        Self { rank, size, host_ranks, mailbox, alone: OnceCell::new() }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// All ranks, in order.
    pub fn ranks(&self) -> impl ExactSizeIterator<Item = Rank> + Clone + use<> {
        (0..self.size).map(Rank)
    }

    /// The ranks on this host, in order, this one included.
    pub fn host_ranks(&self) -> &[Rank] {
        &self.host_ranks
    }

    /// How long this rank's calls have waited for other ranks, since it started.
    pub fn time_waited(&self) -> Duration {
        self.mailbox.borrow().waited
    }

    /// Has each wait poll for this long before it sleeps, for messages that come in quick turns. It
    /// still yields its core to any other thread. Returns the patience so far, which at first is none.
    pub fn set_patience(&self, patience: Duration) -> Duration {
        std::mem::replace(&mut self.mailbox.borrow_mut().patience, patience)
    }

    /// A job of this rank alone, as its rank 0.
    pub fn alone(&self) -> &Self {
        self.alone.get_or_init(|| Box::new(threads::lone_rank()))
    }

    fn check_rank(&self, rank: Rank) -> Result<(), Error> {
        if rank.0 < self.size { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size }) }
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
