//! A timeline of what every rank does.

mod chrome;
mod recorder;

use bytemuck::{bytes_of, bytes_of_mut};

use self::recorder::Record;
pub use self::recorder::{Activity, Span, Tracer};
use crate::address::TagId;
use crate::{Comm, Error, Parts, Rank};

/// The quickest of so many round trips sets a rank's clock.
const PINGS: usize = 8;

/// What all ranks did between [`Comm::start_trace`] and [`Comm::finish_trace`].
#[derive(Debug)]
pub struct Trace {
    records: Parts<Record>,
    /// What to add to each rank's nanoseconds, to get rank 0's.
    clock_offsets: Vec<i64>,
}

impl Comm {
    /// Records from now on when this rank sends and waits. All other time of its own thread counts
    /// as computing.
    pub fn start_trace(&self) {
        self.mailbox.borrow_mut().tracer = Tracer::recording();
    }

    /// For adding what this crate cannot see, such as the work of other threads.
    pub fn tracer(&self) -> Tracer {
        self.mailbox.borrow().tracer.clone()
    }

    /// Stops recording, and gives rank 0 the timeline. Collective.
    pub fn finish_trace(&self) -> Result<Option<Trace>, Error> {
        self.barrier()?;
        let tracer = std::mem::take(&mut self.mailbox.borrow_mut().tracer);
        let records = self.gather(Rank::ROOT, &tracer.take_records())?;
        if self.rank != Rank::ROOT {
            return self.tell_time(&tracer).map(|()| None);
        }
        let others = self.ranks().skip(1).map(|rank| self.clock_offset(rank, &tracer));
        let clock_offsets = [Ok(0)].into_iter().chain(others).collect::<Result<_, _>>()?;
        Ok(Some(Trace { records, clock_offsets }))
    }

    /// Hosts' clocks need not agree. The other rank reads its own about halfway through a trip.
    fn clock_offset(&self, rank: Rank, tracer: &Tracer) -> Result<i64, Error> {
        let mut best = (i64::MAX, 0);
        for _ in 0..PINGS {
            let (sent, mut theirs) = (tracer.now(), 0_i64);
            self.exchange(TagId::CLOCK, [(rank, &[][..])], [(rank, bytes_of_mut(&mut theirs))])?;
            let trip = tracer.now() - sent;
            best = best.min((trip, sent + trip / 2 - theirs));
        }
        Ok(best.1)
    }

    fn tell_time(&self, tracer: &Tracer) -> Result<(), Error> {
        (0..PINGS).try_for_each(|_| {
            self.exchange(TagId::CLOCK, [], [(Rank::ROOT, &mut [][..])])?;
            self.exchange(TagId::CLOCK, [(Rank::ROOT, bytes_of(&tracer.now()))], [])
        })
    }
}
