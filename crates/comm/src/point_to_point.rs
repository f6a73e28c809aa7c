//! Messages from one rank to another.
#![expect(unsafe_code)]

use std::{mem, slice};

use bytemuck::{Pod, cast_slice, cast_slice_mut, zeroed_vec};

use crate::address::TagId;
use crate::mailbox::{OperationId, Pattern};
use crate::{Comm, Envelope, Error, Rank, Source, Tag};

impl Comm {
    /// Sends `values`, and returns once they may be changed again.
    pub fn send<T: Pod>(&self, to: Rank, tag: Tag<T>, values: &[T]) -> Result<(), Error> {
        self.check_rank(to)?;
        let mut mailbox = self.mailbox.borrow_mut();
        // SAFETY: `values` is borrowed until the wait returns.
        let id = unsafe { mailbox.start_send(to, tag.into(), cast_slice(values)) };
        mailbox.wait(id).map(drop)
    }

    /// Receives a message of exactly `buffer.len()` values, and returns its sender.
    pub fn receive_into<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: Tag<T>,
        buffer: &mut [T],
    ) -> Result<Rank, Error> {
        let pattern = self.pattern(from.into(), tag.into())?;
        let mut mailbox = self.mailbox.borrow_mut();
        // SAFETY: `buffer` is borrowed until the wait returns.
        let id = unsafe { mailbox.start_receive(pattern, cast_slice_mut(buffer)) };
        mailbox.wait(id)
    }

    /// Receives a message of exactly one value, and returns it with its sender.
    pub fn receive_one<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: Tag<T>,
    ) -> Result<(Rank, T), Error> {
        let mut value = T::zeroed();
        Ok((self.receive_into(from, tag, slice::from_mut(&mut value))?, value))
    }

    /// Receives a message of any number of values, and returns it with its sender.
    pub fn receive<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: Tag<T>,
    ) -> Result<(Rank, Vec<T>), Error> {
        let envelope = self.probe(from, tag)?;
        let mut values = zeroed_vec(envelope.len);
        Ok((self.receive_into(envelope.source, tag, &mut values)?, values))
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe<T: Pod>(&self, from: impl Into<Source>, tag: Tag<T>) -> Result<Envelope, Error> {
        let pattern = self.pattern(from.into(), tag.into())?;
        self.mailbox.borrow_mut().probe(pattern).map(envelope::<T>)
    }

    /// Like [`Comm::probe`], but returns `None` at once if no message is waiting.
    pub fn try_probe<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: Tag<T>,
    ) -> Result<Option<Envelope>, Error> {
        let pattern = self.pattern(from.into(), tag.into())?;
        Ok(self.mailbox.borrow_mut().try_probe(pattern)?.map(envelope::<T>))
    }

    /// Starts to send `values`, which [`Request::wait`] gives back.
    pub fn start_send<T: Pod>(
        &self,
        to: Rank,
        tag: Tag<T>,
        values: Vec<T>,
    ) -> Result<Request<'_, T>, Error> {
        self.check_rank(to)?;
        // SAFETY: the request keeps the buffer for as long as the mailbox needs it.
        let id =
            unsafe { self.mailbox.borrow_mut().start_send(to, tag.into(), cast_slice(&values)) };
        Ok(Request { comm: self, id: Some(id), buffer: values })
    }

    /// Starts to receive exactly `buffer.len()` values, which [`Request::wait`] gives back.
    pub fn start_receive<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: Tag<T>,
        mut buffer: Vec<T>,
    ) -> Result<Request<'_, T>, Error> {
        let pattern = self.pattern(from.into(), tag.into())?;
        let bytes: *mut [u8] = cast_slice_mut(&mut buffer);
        // SAFETY: the request keeps the buffer for as long as the mailbox needs it.
        let id = unsafe { self.mailbox.borrow_mut().start_receive(pattern, bytes) };
        Ok(Request { comm: self, id: Some(id), buffer })
    }

    /// Runs all of these sends and receives at once.
    pub(crate) fn exchange<'a>(
        &self,
        tag: TagId,
        outgoing: impl IntoIterator<Item = (Rank, &'a [u8])>,
        incoming: impl IntoIterator<Item = (Rank, &'a mut [u8])>,
    ) -> Result<(), Error> {
        // Collected first, so that nothing can unwind between a start and its wait.
        let (outgoing, incoming) = (Vec::from_iter(outgoing), Vec::from_iter(incoming));
        let mut mailbox = self.mailbox.borrow_mut();
        let mut ids = Vec::with_capacity(outgoing.len() + incoming.len());
        for (from, buffer) in incoming {
            // SAFETY: every operation is waited for below, even after an error.
            ids.push(unsafe {
                mailbox.start_receive(Pattern { source: from.into(), tag }, buffer)
            });
        }
        for (to, payload) in outgoing {
            // SAFETY: as above.
            ids.push(unsafe { mailbox.start_send(to, tag, payload) });
        }
        let outcomes: Vec<_> = ids.into_iter().map(|id| mailbox.wait(id).map(drop)).collect();
        outcomes.into_iter().collect()
    }

    fn pattern(&self, source: Source, tag: TagId) -> Result<Pattern, Error> {
        if let Source::Rank(rank) = source {
            self.check_rank(rank)?;
        }
        Ok(Pattern { source, tag })
    }
}

fn envelope<T>((source, bytes): (Rank, usize)) -> Envelope {
    Envelope { source, len: bytes / size_of::<T>() }
}

/// A send or receive under way, which owns its buffer. It advances during any call on its [`Comm`].
///
/// Dropping it never waits: a receive that has no message yet is withdrawn, and a buffer that is
/// still in motion is leaked.
#[derive(Debug)]
#[must_use = "a request must be waited for"]
pub struct Request<'c, T> {
    comm: &'c Comm,
    id: Option<OperationId>,
    buffer: Vec<T>,
}

impl<T> Request<'_, T> {
    /// Moves the transfer along, and says whether [`Request::wait`] would return at once.
    pub fn test(&mut self) -> Result<bool, Error> {
        self.comm.mailbox.borrow_mut().test(self.id.as_ref().expect("only `wait` takes the id"))
    }

    /// Waits, and returns the rank at the other end and the buffer.
    pub fn wait(mut self) -> Result<(Rank, Vec<T>), Error> {
        let id = self.id.take().expect("only `wait` takes the id");
        let peer = self.comm.mailbox.borrow_mut().wait(id)?;
        Ok((peer, mem::take(&mut self.buffer)))
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        if self.id.take().is_some_and(|id| !self.comm.mailbox.borrow_mut().abandon(id)) {
            mem::forget(mem::take(&mut self.buffer));
        }
    }
}
