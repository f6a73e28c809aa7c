//! Requests that go on in the background, until they are reaped.

use std::collections::VecDeque;

use bytemuck::Pod;

use crate::{Comm, Error, Rank, Request, Tag};

/// Sends or receives under way, oldest first, each with a label of the caller's.
#[derive(Debug)]
pub struct Pending<'c, T, Label = ()>(VecDeque<(Label, Request<'c, T>)>);

impl<T, Label> Default for Pending<'_, T, Label> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<'c, T, Label> Pending<'c, T, Label> {
    /// With room for so many requests.
    pub fn with_capacity(requests: usize) -> Self {
        Self(VecDeque::with_capacity(requests))
    }

    /// Adds a request.
    pub fn push(&mut self, label: Label, request: Request<'c, T>) {
        self.0.push_back((label, request));
    }

    /// How many have not been reaped.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether all have been reaped.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves them all along, and passes on the label and buffer of each that is done. Never waits.
    pub fn reap(&mut self, mut done: impl FnMut(Label, Vec<T>)) -> Result<(), Error> {
        let mut index = 0;
        while let Some((_, request)) = self.0.get_mut(index) {
            if request.test()? {
                self.wait_for(index, &mut done)?;
            } else {
                index += 1;
            }
        }
        Ok(())
    }

    /// Like [`Pending::reap`], but waits for each.
    pub fn finish(&mut self, mut done: impl FnMut(Label, Vec<T>)) -> Result<(), Error> {
        (0..self.len()).try_for_each(|_| self.wait_for(0, &mut done))
    }

    /// Like [`Pending::finish`], for the oldest alone whose label is `wanted`, if there is one.
    pub fn finish_first(
        &mut self,
        wanted: impl Fn(&Label) -> bool,
        done: impl FnOnce(Label, Vec<T>),
    ) -> Result<(), Error> {
        let first = self.0.iter().position(|(label, _)| wanted(label));
        first.map_or(Ok(()), |index| self.wait_for(index, done))
    }

    fn wait_for(&mut self, index: usize, done: impl FnOnce(Label, Vec<T>)) -> Result<(), Error> {
        let (label, request) = self.0.remove(index).expect("the caller has seen it");
        request.wait().map(|(_, buffer)| done(label, buffer))
    }
}

/// Sends copies to one rank without waiting for it, in buffers that are used again.
#[derive(Debug)]
pub struct Outbox<'c, T> {
    comm: &'c Comm,
    to: Rank,
    tag: Tag<T>,
    sends: Pending<'c, T>,
    spares: Vec<Vec<T>>,
}

impl<'c, T: Pod> Outbox<'c, T> {
    /// With room for `depth` messages under way, of which those up to `len` values allocate nothing.
    ///
    /// # Panics
    ///
    /// If `depth` is zero.
    pub fn new(comm: &'c Comm, to: Rank, tag: Tag<T>, depth: usize, len: usize) -> Self {
        assert!(depth > 0, "an outbox needs room for a message");
        let spares = (0..depth).map(|_| Vec::with_capacity(len)).collect();
        Self { comm, to, tag, sends: Pending::with_capacity(depth), spares }
    }

    /// Starts to send `values`. If the outbox is full, it first waits for the oldest message.
    pub fn send(&mut self, values: &[T]) -> Result<(), Error> {
        self.advance()?;
        if self.spares.is_empty() && !self.sends.is_empty() {
            self.sends.wait_for(0, |(), buffer| self.spares.push(buffer))?;
        }
        let mut buffer = self.spares.pop().unwrap_or_default();
        values.clone_into(&mut buffer);
        self.sends.push((), self.comm.start_send(self.to, self.tag, buffer)?);
        Ok(())
    }

    /// Over a network, MPI moves a long message only while the sender calls it.
    pub fn advance(&mut self) -> Result<(), Error> {
        self.sends.reap(|(), buffer| self.spares.push(buffer))
    }

    /// Waits until all messages have left.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.sends.finish(|(), buffer| self.spares.push(buffer))
    }
}
