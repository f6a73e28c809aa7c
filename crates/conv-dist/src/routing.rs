//! The leader's loop, which passes buffers from stage to stage and from rank to rank.
//!
//! It never waits for one rank, and cannot deadlock. An output buffer is only taken for a result
//! that needs nothing more from the leader, so it always comes back. Then every result can be
//! taken, so every follower takes its next input, and the input buffers come back too.

use std::collections::VecDeque;

use comm::{Comm, Rank, Request, Source};
use sched::{Stage, Stages};

use crate::Error;
use crate::chunks::{Buffers, Chunks};
use crate::polling::{next_event, reap};
use crate::protocol::{IN_HAND, INPUT, OUTPUT};

pub(crate) enum Event {
    Read { chunk: usize, input: Vec<f32> },
    Computed { input: Vec<f32>, output: Vec<f32> },
    Written { output: Vec<f32> },
}

pub(crate) struct Workers<'scope, 'env> {
    pub stages: Stages<'scope, 'env, Event, Error>,
    pub reader: Stage<(usize, Vec<f32>)>,
    pub computer: Stage<(Vec<f32>, Vec<f32>)>,
    pub writer: Stage<(usize, Vec<f32>)>,
}

#[derive(Clone, Default)]
struct Account {
    /// The chunks whose results have not begun to come back, oldest first.
    in_hand: VecDeque<usize>,
    images: usize,
}

pub(crate) struct Dispatcher<'a, 'scope, 'env> {
    comm: &'a Comm,
    chunks: Chunks,
    workers: Workers<'scope, 'env>,
    inputs: &'a mut Buffers,
    outputs: &'a mut Buffers,
    /// One for each rank.
    accounts: Vec<Account>,
    /// Chunks that are read, and not handed out yet.
    ready: VecDeque<(usize, Vec<f32>)>,
    sends: Vec<((), Request<'a, f32>)>,
    receives: Vec<(usize, Request<'a, f32>)>,
}

impl<'a, 'scope, 'env> Dispatcher<'a, 'scope, 'env> {
    pub fn new(
        comm: &'a Comm,
        chunks: Chunks,
        workers: Workers<'scope, 'env>,
        inputs: &'a mut Buffers,
        outputs: &'a mut Buffers,
    ) -> Self {
        let accounts = vec![Account::default(); comm.size()];
        let (ready, sends, receives) = Default::default();
        Self { comm, chunks, workers, inputs, outputs, accounts, ready, sends, receives }
    }

    /// Returns how many images each rank convolved.
    pub fn run(mut self) -> Result<Vec<usize>, Error> {
        let (mut unread, mut unwritten) = (0..self.chunks.count, self.chunks.count);
        while unwritten > 0 {
            reap(&mut self.sends, |(), input| self.inputs.give_back(input))?;
            while self.inputs.has_free()
                && let Some(chunk) = unread.next()
            {
                let input = self.inputs.take(self.chunks.images(chunk).len());
                self.workers.reader.give((chunk, input.expect("one is free")));
            }
            self.hand_out()?;
            self.gather()?;

            let messages_are_moving = !self.sends.is_empty() || !self.receives.is_empty();
            match next_event(self.comm, &self.workers.stages, messages_are_moving)? {
                Some(Event::Read { chunk, input }) => self.ready.push_back((chunk, input)),
                Some(Event::Computed { input, output }) => {
                    self.inputs.give_back(input);
                    let chunk = self.settle(Rank::ROOT);
                    self.workers.writer.give((chunk, output));
                }
                Some(Event::Written { output }) => {
                    self.outputs.give_back(output);
                    unwritten -= 1;
                }
                None => {}
            }
        }
        for ((), send) in self.sends {
            self.inputs.give_back(send.wait()?.1);
        }
        for follower in self.comm.ranks().skip(1) {
            self.comm.send(follower, INPUT, &[])?;
        }
        Ok(self.accounts.iter().map(|account| account.images).collect())
    }

    fn hand_out(&mut self) -> Result<(), Error> {
        while let Some(&(chunk, _)) = self.ready.front()
            && let Some(rank) = self.taker(chunk)
        {
            let (_, input) = self.ready.pop_front().expect("it was just seen");
            let images = self.chunks.images(chunk).len();
            self.accounts[rank.0].in_hand.push_back(chunk);
            self.accounts[rank.0].images += images;
            if rank == Rank::ROOT {
                let output = self.outputs.take(images).expect("`taker` saw one");
                self.workers.computer.give((input, output));
            } else {
                self.sends.push(((), self.comm.start_send(rank, INPUT, input)?));
            }
        }
        Ok(())
    }

    /// The rank with the least in hand, and among those the one that has had the least. The last
    /// chunks wait for ranks that are idle, so as not to queue behind a slow one.
    fn taker(&self, chunk: usize) -> Option<Rank> {
        let limit = if self.chunks.count - chunk >= self.accounts.len() { IN_HAND } else { 1 };
        let able = self.comm.ranks().filter(|&rank| rank != Rank::ROOT || self.outputs.has_free());
        let load =
            |rank: &Rank| (self.accounts[rank.0].in_hand.len(), self.accounts[rank.0].images);
        able.min_by_key(load).filter(|rank| load(rank).0 < limit)
    }

    fn gather(&mut self) -> Result<(), Error> {
        // Probed even with no buffer free, because that is how another rank's failure shows.
        while let Some(envelope) = self.comm.try_probe(Source::Any, OUTPUT)?
            && self.outputs.has_free()
        {
            let chunk = self.settle(envelope.source);
            let output = self.outputs.take(self.chunks.images(chunk).len()).expect("one is free");
            self.receives.push((chunk, self.comm.start_receive(envelope.source, OUTPUT, output)?));
        }
        reap(&mut self.receives, |chunk, output| self.workers.writer.give((chunk, output)))
    }

    /// The chunk that `rank`'s next result belongs to.
    fn settle(&mut self, rank: Rank) -> usize {
        self.accounts[rank.0].in_hand.pop_front().expect("a rank returns only what it was given")
    }
}
