//! Carries a stream from one rank to others, on demand. `protocol.rs` has the rules.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::slice;

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use comm::{Comm, Pending, Rank, Request, Source, Tag};
use sched::Pool;

use super::Stream;
use crate::Error;
use crate::activity::Reporter;
use crate::protocol::{DEMAND, ENOUGH, MORE};

/// Travels as its units, followed by its header.
pub(crate) trait Message {
    /// A whole number of units, and at least one.
    type Header: Pod;
    type Unit: Pod;
    const TAG: Tag<Self::Unit>;

    /// The words of the text that it stands for.
    fn words_read(&self) -> u64;
    fn take_apart(self) -> (Self::Header, Vec<Self::Unit>);
    fn put_together(header: Self::Header, units: Vec<Self::Unit>) -> Self;
}

fn encode<M: Message>(item: Option<M>) -> Vec<M::Unit> {
    let Some((header, mut units)) = item.map(M::take_apart) else { return Vec::new() };
    units.extend_from_slice(cast_slice(slice::from_ref(&header)));
    units
}

fn decode<M: Message>(mut units: Vec<M::Unit>) -> Option<M> {
    let len = units.len().checked_sub(size_of::<M::Header>() / size_of::<M::Unit>())?;
    let header = pod_read_unaligned(cast_slice(&units[len..]));
    units.truncate(len);
    Some(M::put_together(header, units))
}

/// Gives each item to whichever of the `consumers` asks first, until all have had enough.
pub(crate) fn serve<S: Stream<Item: Message>>(
    comm: &Comm,
    pool: &mut Pool,
    mut stream: S,
    mut consumers: usize,
) -> Result<(), Error> {
    // Never waited for while a consumer is left, because it may be sitting out for many rounds.
    let mut answers = Pending::default();
    let mut reporter = Reporter::new(comm);
    let mut ready = stream.next(pool)?;
    while consumers > 0 {
        let (consumer, demand) = comm.receive_one(Source::Any, DEMAND)?;
        if demand == ENOUGH {
            consumers -= 1;
            continue;
        }
        reporter.count(ready.as_ref().map_or(0, Message::words_read))?;
        answers.push((), comm.start_send(consumer, S::Item::TAG, encode(ready))?);
        answers.reap(|(), _| ())?;
        ready = stream.next(pool)?;
    }
    answers.finish(|(), _| ())?;
    stream.close()?;
    reporter.finish()
}

/// The consumer's end of [`serve`]: a bounded queue that another rank keeps full.
pub(crate) struct Inlet<'c, M> {
    comm: &'c Comm,
    producer: Rank,
    unanswered: VecDeque<Request<'c, u8>>,
    has_ended: bool,
    item: PhantomData<M>,
}

impl<'c, M: Message> Inlet<'c, M> {
    pub(crate) fn open(comm: &'c Comm, producer: Rank, capacity: usize) -> Result<Self, Error> {
        let demands = (0..capacity).map(|_| comm.start_send(producer, DEMAND, vec![MORE]));
        let unanswered = demands.collect::<Result<_, _>>()?;
        Ok(Self { comm, producer, unanswered, has_ended: false, item: PhantomData })
    }

    fn take_answer(&mut self) -> Result<Option<M>, Error> {
        let (_, units) = self.comm.receive(self.producer, M::TAG)?;
        self.unanswered.pop_front().map(Request::wait).transpose()?;
        Ok(decode(units))
    }
}

impl<M: Message> Stream for Inlet<'_, M> {
    type Item = M;

    fn next(&mut self, _: &mut Pool) -> Result<Option<M>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        self.unanswered.push_back(self.comm.start_send(self.producer, DEMAND, vec![MORE])?);
        let item = self.take_answer()?;
        self.has_ended = item.is_none();
        Ok(item)
    }

    fn close(mut self) -> Result<(), Error> {
        while !self.unanswered.is_empty() {
            self.take_answer()?;
        }
        Ok(self.comm.send(self.producer, DEMAND, &[ENOUGH])?)
    }
}
