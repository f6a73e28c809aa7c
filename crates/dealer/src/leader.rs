//! Rank 0's loop, which deals the chunks, and passes values from stage to stage and from rank to rank.
//!
//! It never waits for one rank, and cannot deadlock. Its own chunks have buffers of their own. An input
//! is only sent to a rank that has a buffer for it, and an output is only received once it has been
//! computed. So every buffer comes back.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use comm::{Comm, Pending, Rank, Source};

use crate::Error;
use crate::buffers::Stock;
use crate::dealer::Seat;
use crate::hand::{Event, Hand, Parcel};
use crate::pace::Pace;
use crate::protocol::{CHUNK, DONE, INPUT, OUTPUT};

pub(crate) fn lead<'scope, E: From<Error> + Send + 'scope>(
    comm: &Comm,
    (seats, bandwidth): (&[Seat], f64),
    chunks: usize,
    (hand, passing): (&mut Hand<'scope, '_, E>, &mut Stock),
    mut on_done: impl FnMut(Rank, usize),
) -> Result<(), E> {
    let (numbers, inputs, awaited, outputs) = Default::default();
    let (pace, undealt) = (Pace::new(seats, bandwidth), 0..chunks);
    let mut leader =
        Leader { comm, seats, pace, undealt, passing, numbers, inputs, awaited, outputs };
    loop {
        leader.take_messages(hand, &mut on_done)?;
        leader.deal(hand)?;
        if leader.is_settled() && hand.is_idle() {
            return Ok(leader.finish()?);
        }
        match hand.next(!(leader.inputs.is_empty() && leader.outputs.is_empty()))? {
            Some(Event::Read(input)) if input.rank == Rank::ROOT => hand.compute(input),
            Some(Event::Read(Parcel { rank, values, .. })) => {
                leader.inputs.push((), comm.start_send(rank, INPUT, values).map_err(Error::from)?);
            }
            Some(Event::Computed(output, time)) => {
                leader.pace.done_at_home(output.chunk, time, Instant::now());
                on_done(Rank::ROOT, output.chunk);
                hand.write(output);
            }
            Some(Event::Written(Parcel { rank, values, .. })) => {
                if rank == Rank::ROOT { &mut *hand.stock } else { &mut *leader.passing }
                    .outputs
                    .give_back(values);
            }
            None => {}
        }
    }
}

struct Leader<'a> {
    comm: &'a Comm,
    seats: &'a [Seat],
    pace: Pace<'a>,
    undealt: Range<usize>,
    passing: &'a mut Stock,
    numbers: Pending<'a, usize>,
    inputs: Pending<'a, f32>,
    /// Outputs that wait on their ranks for a buffer here.
    awaited: VecDeque<(Rank, usize)>,
    outputs: Pending<'a, f32, (Rank, usize)>,
}

impl Leader<'_> {
    fn is_settled(&self) -> bool {
        self.undealt.is_empty()
            && self.pace.is_idle()
            && self.awaited.is_empty()
            && self.outputs.is_empty()
    }

    fn deal<'scope, E: From<Error> + Send + 'scope>(
        &mut self,
        hand: &mut Hand<'scope, '_, E>,
    ) -> Result<(), Error> {
        while let Some(chunk) = self.undealt.clone().next() {
            let (lens, now) = ((hand.lens)(chunk), Instant::now());
            let can_serve = |seat: Seat| seat.access().reads || self.passing.inputs.has_free();
            let Some(rank) = self.pace.taker(lens, self.undealt.len(), now, can_serve) else {
                break;
            };
            self.pace.dealt(rank, chunk, now);
            self.undealt.start += 1;
            if rank == Rank::ROOT {
                let values = hand.stock.inputs.take(lens[0])?;
                hand.read(Parcel { rank, chunk, values });
                continue;
            }
            self.numbers.push((), self.comm.start_send(rank, CHUNK, vec![chunk])?);
            if !self.seats[rank.0].access().reads {
                hand.read(Parcel { rank, chunk, values: self.passing.inputs.take(lens[0])? });
            }
        }
        Ok(())
    }

    fn take_messages<'scope, E: From<Error> + Send + 'scope>(
        &mut self,
        hand: &mut Hand<'scope, '_, E>,
        mut on_done: impl FnMut(Rank, usize),
    ) -> Result<(), Error> {
        self.numbers.reap(|(), _| ())?;
        self.inputs.reap(|(), values| self.passing.inputs.give_back(values))?;
        while let Some(envelope) = self.comm.try_probe(Source::Any, DONE)? {
            let (rank, chunk) = self.comm.receive_one(envelope.source, DONE)?;
            self.pace.done(rank, chunk, Instant::now());
            on_done(rank, chunk);
            self.awaited.extend((!self.seats[rank.0].access().writes).then_some((rank, chunk)));
        }
        while self.passing.outputs.has_free()
            && let Some((rank, chunk)) = self.awaited.pop_front()
        {
            let values = self.passing.outputs.take((hand.lens)(chunk)[1])?;
            self.outputs.push((rank, chunk), self.comm.start_receive(rank, OUTPUT, values)?);
        }
        Ok(self.outputs.reap(|(rank, chunk), values| hand.write(Parcel { rank, chunk, values }))?)
    }

    fn finish(mut self) -> Result<(), Error> {
        self.numbers.finish(|(), _| ())?;
        self.inputs.finish(|(), values| self.passing.inputs.give_back(values))?;
        Ok(self.comm.ranks().skip(1).try_for_each(|rank| self.comm.send(rank, CHUNK, &[]))?)
    }
}
