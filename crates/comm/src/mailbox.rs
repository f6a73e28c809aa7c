//! Matches arriving messages with receives, and waits.
//!
//! Matching is done here, not by MPI, so that a message's length is known before its payload
//! moves: Open MPI 4.1 writes past the end of a receive buffer that is too short, and probing
//! first doubles the latency.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use crate::address::TagId;
use crate::backoff::Backoff;
use crate::delay::Delay;
use crate::transport::{Arrival, Collective, Ticket, Transport};
use crate::{Activity, Error, Rank, Source, Span, Tracer};

/// A send or receive that has been started, and not yet waited for or abandoned.
#[derive(Debug)]
pub(crate) struct OperationId(usize);

#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    pub source: Source,
    pub tag: TagId,
}

impl Pattern {
    fn matches(self, arrival: &Arrival) -> bool {
        self.tag == arrival.tag && [Source::Any, arrival.source.into()].contains(&self.source)
    }
}

/// A receive that no message has matched yet.
struct Posted {
    operation: usize,
    pattern: Pattern,
    buffer: *mut [u8],
}

/// A send, or a receive that has found its message.
struct Transfer {
    peer: Rank,
    len: usize,
    ticket: Option<Ticket>,
    /// For a message of the wrong length: the length expected, and where the message goes instead.
    misfit: Option<(usize, Vec<u8>)>,
    /// For a send, until it has ended.
    sending: Option<Span>,
}

pub(crate) struct Mailbox {
    pub waited: Duration,
    pub tracer: Tracer,
    pub patience: Duration,
    pub delay: Delay,
    transport: Box<dyn Transport>,
    /// `None` stands for a receive that is still in `posted`.
    operations: Slab<Option<Transfer>>,
    posted: VecDeque<Posted>,
    unclaimed: VecDeque<Arrival>,
}

impl Mailbox {
    pub(crate) fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            waited: Duration::ZERO,
            tracer: Tracer::default(),
            patience: Duration::ZERO,
            delay: Delay::default(),
            operations: Slab::with_capacity(16),
            posted: VecDeque::with_capacity(16),
            unclaimed: VecDeque::with_capacity(64),
        }
    }

    /// # Safety
    ///
    /// `payload` stays valid and unchanged until [`Mailbox::wait`] returns, or until
    /// [`Mailbox::abandon`] returns true.
    pub(crate) unsafe fn start_send(
        &mut self,
        to: Rank,
        tag: TagId,
        payload: *const [u8],
    ) -> OperationId {
        let span = self.tracer.message(to, payload.len());
        // SAFETY: `wait` and `abandon` keep to the transport's terms.
        let ticket = unsafe { self.transport.start_send(to, tag, payload) };
        let sending = ticket.map(|_| span);
        let transfer = Transfer { peer: to, len: payload.len(), ticket, misfit: None, sending };
        OperationId(self.operations.insert(Some(transfer)))
    }

    /// # Safety
    ///
    /// `buffer` stays valid and untouched for as long as in [`Mailbox::start_send`].
    pub(crate) unsafe fn start_receive(
        &mut self,
        pattern: Pattern,
        buffer: *mut [u8],
    ) -> OperationId {
        let operation = self.operations.insert(None);
        let receive = Posted { operation, pattern, buffer };
        let waiting = self.unclaimed.iter().position(|arrival| pattern.matches(arrival));
        match waiting.and_then(|index| self.unclaimed.remove(index)) {
            Some(arrival) => self.deliver(arrival, &receive),
            None => self.posted.push_back(receive),
        }
        OperationId(operation)
    }

    pub(crate) fn test(&mut self, id: &OperationId) -> Result<bool, Error> {
        self.transport.check()?;
        while self.take_arrival() {}
        Ok(self.is_done(id))
    }

    /// Returns the rank at the other end.
    pub(crate) fn wait(&mut self, id: OperationId) -> Result<Rank, Error> {
        let bytes_in_motion = |this: &Self| this.operations[id.0].as_ref().map_or(0, |t| t.len);
        let activity = match self.operations[id.0] {
            Some(Transfer { sending: Some(_), .. }) => Activity::Sending,
            _ => Activity::Waiting,
        };
        let outcome =
            self.poll_until(activity, bytes_in_motion, |this| this.is_done(&id).then_some(()));
        let transfer = self.remove(id);
        outcome?;
        match transfer.expect("a finished operation has been matched") {
            Transfer { peer, misfit: None, .. } => Ok(peer),
            Transfer { peer, len, misfit: Some((expected, _)), .. } => {
                Err(Error::WrongLength { from: peer, expected, actual: len })
            }
        }
    }

    /// Stops caring about an operation. Returns whether its buffer is free.
    pub(crate) fn abandon(&mut self, id: OperationId) -> bool {
        let free = self.operations[id.0].is_none() || self.is_done(&id);
        if free {
            self.remove(id);
        }
        free
    }

    /// The source and the length in bytes of the message that `pattern` would receive now.
    pub(crate) fn try_probe(&mut self, pattern: Pattern) -> Result<Option<(Rank, usize)>, Error> {
        self.transport.check()?;
        while self.take_arrival() {}
        Ok(self.find(pattern))
    }

    pub(crate) fn probe(&mut self, pattern: Pattern) -> Result<(Rank, usize), Error> {
        self.poll_until(Activity::Waiting, |_| 0, |this| this.find(pattern))
    }

    /// Runs the transport's own collective, and returns false if it has none.
    ///
    /// # Safety
    ///
    /// The layouts describe the buffers, and agree with those of the other ranks.
    pub(crate) unsafe fn run_collective(
        &mut self,
        mut collective: Collective,
        bytes: usize,
    ) -> Result<bool, Error> {
        // SAFETY: the borrows last until the transport is done, or has failed.
        let Some(ticket) = (unsafe { self.transport.start_collective(&mut collective) }) else {
            return Ok(false);
        };
        let is_done = |this: &mut Self| this.transport.is_done(ticket).then_some(true);
        self.poll_until(Activity::Waiting, |_| bytes, is_done)
    }

    /// Every wait passes through here, so posted receives advance whatever the rank waits for.
    fn poll_until<T>(
        &mut self,
        activity: Activity,
        bytes_in_motion: impl Fn(&Self) -> usize,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        let (_span, mut backoff) = (self.tracer.span(activity), Backoff::new());
        loop {
            self.transport.check()?;
            let arrived = self.take_arrival();
            if let Some(value) = ready(self) {
                self.waited += backoff.waited();
                return Ok(value);
            } else if arrived {
                self.waited += backoff.waited();
                backoff = Backoff::new();
            } else if let Some(pause) = backoff.pause(self.patience, bytes_in_motion(self))
                && self.delay.holds_nothing()
            {
                self.transport.rest(pause)?;
            }
        }
    }

    fn take_arrival(&mut self) -> bool {
        let Some(arrival) = self.delay.next_arrival(&mut *self.transport) else { return false };
        let first = self.posted.iter().position(|receive| receive.pattern.matches(&arrival));
        match first.and_then(|index| self.posted.remove(index)) {
            Some(receive) => self.deliver(arrival, &receive),
            None => self.unclaimed.push_back(arrival),
        }
        true
    }

    fn deliver(&mut self, arrival: Arrival, receive: &Posted) {
        let (peer, len, expected) = (arrival.source, arrival.len, receive.buffer.len());
        // A misfit is fetched all the same, or its sender would wait for ever.
        let mut misfit = (len != expected).then(|| (expected, vec![0; len]));
        let into = misfit.as_mut().map_or(receive.buffer.cast(), |(_, bin)| bin.as_mut_ptr());
        // SAFETY: either buffer holds `len` bytes, and lives as long as the operation.
        let ticket = unsafe { self.transport.start_fetch(arrival, into) };
        self.operations[receive.operation] =
            Some(Transfer { peer, len, ticket, misfit, sending: None });
    }

    fn is_done(&mut self, id: &OperationId) -> bool {
        self.operations[id.0].as_mut().is_some_and(|transfer| {
            if transfer.ticket.take_if(|ticket| self.transport.is_done(*ticket)).is_some() {
                transfer.sending = None;
            }
            transfer.ticket.is_none()
        })
    }

    fn remove(&mut self, id: OperationId) -> Option<Transfer> {
        let transfer = self.operations.remove(id.0);
        if transfer.is_none() {
            self.posted.retain(|receive| receive.operation != id.0);
        }
        transfer
    }

    fn find(&self, pattern: Pattern) -> Option<(Rank, usize)> {
        let arrival = self.unclaimed.iter().find(|arrival| pattern.matches(arrival))?;
        Some((arrival.source, arrival.len))
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // What is left was abandoned in motion, and the transport may still write to its bin.
        self.operations.drain().flatten().for_each(|transfer| std::mem::forget(transfer.misfit));
    }
}
