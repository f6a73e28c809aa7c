//! A send node's messages, from their start until they have left.

use std::collections::VecDeque;

use comm::{Comm, Error, Request};

use crate::graph::Channel;

/// How many runs a rank may get ahead of its receiver.
const DEPTH: usize = 2;

/// Sends copies, so that the tensor's buffer can be reused at once.
pub(crate) struct Outbox<'c> {
    channel: Channel,
    in_flight: VecDeque<Request<'c, u32>>,
    spares: Vec<Vec<u32>>,
}

impl<'c> Outbox<'c> {
    pub(crate) fn new(channel: Channel, words: usize) -> Self {
        let spares = (0..DEPTH).map(|_| Vec::with_capacity(words)).collect();
        Self { channel, in_flight: VecDeque::with_capacity(DEPTH), spares }
    }

    pub(crate) fn send(&mut self, comm: &'c Comm, words: &[u32]) -> Result<(), Error> {
        if self.in_flight.len() == DEPTH {
            self.wait_for_oldest()?;
        }
        let mut buffer = self.spares.pop().unwrap_or_default();
        words.clone_into(&mut buffer);
        self.in_flight.push_back(comm.start_send(self.channel.peer, self.channel.tag, buffer)?);
        Ok(())
    }

    /// Over a network, MPI moves a long message only while the sender calls it.
    pub(crate) fn advance(&mut self) -> Result<(), Error> {
        while self.in_flight.front_mut().map_or(Ok(false), Request::test)? {
            self.wait_for_oldest()?;
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        (0..self.in_flight.len()).try_for_each(|_| self.wait_for_oldest())
    }

    fn wait_for_oldest(&mut self) -> Result<(), Error> {
        if let Some(request) = self.in_flight.pop_front() {
            self.spares.push(request.wait()?.1);
        }
        Ok(())
    }
}
