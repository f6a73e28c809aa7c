//! The loop of a rank that does whatever it is dealt.

use comm::{Comm, Pending, Rank};

use crate::buffers::Stock;
use crate::hand::{Event, Hand, Parcel};
use crate::protocol::{CHUNK, DONE, INPUT, OUTPUT};
use crate::{Access, Error};

pub(crate) fn follow<'scope, E: From<Error> + Send + 'scope>(
    comm: &Comm,
    access: Access,
    hand: &mut Hand<'scope, '_, E>,
) -> Result<(), E> {
    let (inputs, outputs, reports) = Default::default();
    let mut follower = Follower { comm, access, inputs, outputs, reports, has_ended: false };
    loop {
        follower.take_messages(hand)?;
        if follower.has_ended && hand.is_idle() {
            return Ok(follower.finish(hand.stock)?);
        }
        match hand.next(follower.is_moving())? {
            Some(Event::Read(input)) => hand.compute(input),
            Some(Event::Computed(output, _)) => {
                follower.pass_on(output)?.into_iter().for_each(|own| hand.write(own));
            }
            Some(Event::Written(output)) => hand.stock.outputs.give_back(output.values),
            None => {}
        }
    }
}

struct Follower<'c> {
    comm: &'c Comm,
    access: Access,
    inputs: Pending<'c, f32, usize>,
    outputs: Pending<'c, f32>,
    reports: Pending<'c, usize>,
    has_ended: bool,
}

impl Follower<'_> {
    fn is_moving(&self) -> bool {
        !(self.inputs.is_empty() && self.outputs.is_empty())
    }

    /// With nothing else to do, it waits for one.
    fn take_messages<'scope, E: From<Error> + Send + 'scope>(
        &mut self,
        hand: &mut Hand<'scope, '_, E>,
    ) -> Result<(), Error> {
        let (comm, rank) = (self.comm, self.comm.rank());
        self.reports.reap(|(), _| ())?;
        self.outputs.reap(|(), values| hand.stock.outputs.give_back(values))?;
        while !self.has_ended
            && (hand.is_idle() && !self.is_moving() || comm.try_probe(Rank::ROOT, CHUNK)?.is_some())
        {
            let Some(&chunk) = comm.receive(Rank::ROOT, CHUNK)?.1.first() else {
                self.has_ended = true;
                break;
            };
            let values = hand.stock.inputs.take((hand.lens)(chunk)[0])?;
            match self.access.reads {
                true => hand.read(Parcel { rank, chunk, values }),
                false => self.inputs.push(chunk, comm.start_receive(Rank::ROOT, INPUT, values)?),
            }
        }
        Ok(self.inputs.reap(|chunk, values| hand.compute(Parcel { rank, chunk, values }))?)
    }

    /// Returns the output if this rank is to write it.
    fn pass_on(&mut self, output: Parcel) -> Result<Option<Parcel>, Error> {
        self.reports.push((), self.comm.start_send(Rank::ROOT, DONE, vec![output.chunk])?);
        if self.access.writes {
            return Ok(Some(output));
        }
        self.outputs.push((), self.comm.start_send(Rank::ROOT, OUTPUT, output.values)?);
        Ok(None)
    }

    fn finish(mut self, stock: &mut Stock) -> Result<(), Error> {
        self.reports.finish(|(), _| ())?;
        Ok(self.outputs.finish(|(), values| stock.outputs.give_back(values))?)
    }
}
