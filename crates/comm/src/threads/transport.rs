//! One channel into each rank.
//!
//! A sender copies its payload into a spare buffer and sends that. The receiver copies it out and
//! returns the buffer as a receipt, so a steady exchange allocates nothing.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, TrySendError, bounded};
use slab::Slab;

use crate::address::TagId;
use crate::transport::{Arrival, Ticket, Transport};
use crate::{Error, Failure, Rank};

/// A bounded channel never allocates. A rank empties its own on every call.
const INBOX_PACKETS: usize = 1024;
/// The most memory that a rank keeps in spare buffers.
const SPARE_BYTES: usize = 64 << 20;

enum Packet {
    Message(Arrival),
    Receipt { ticket: Option<Ticket>, buffer: Vec<u8> },
    JobFailed,
}

pub(super) struct Network {
    inboxes: Vec<(Sender<Packet>, Receiver<Packet>)>,
    /// Sends of fewer bytes than this do not wait for their receipt.
    buffered_bytes: usize,
    /// Ranks that are awake, plus packets in channels. Nothing can happen once it is zero.
    activity: AtomicUsize,
    failure: OnceLock<Failure>,
}

impl Network {
    pub(super) fn new(size: usize, buffered_bytes: usize) -> Self {
        Self {
            inboxes: (0..size).map(|_| bounded(INBOX_PACKETS)).collect(),
            buffered_bytes,
            activity: AtomicUsize::new(size),
            failure: OnceLock::new(),
        }
    }

    /// Ends the job. Only the first failure counts: the later ones follow from it.
    pub(super) fn fail(&self, failure: Failure, report: fn(&Failure)) {
        if self.failure.set(failure.clone()).is_ok() {
            for (inbox, _) in &self.inboxes {
                self.activity.fetch_add(1, AcqRel);
                // A rank whose inbox is full needs no waking.
                let _ = inbox.try_send(Packet::JobFailed);
            }
            report(&failure);
        }
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }
}

pub(super) struct ThreadTransport {
    network: Arc<Network>,
    rank: Rank,
    arrivals: VecDeque<Arrival>,
    /// For each send that waits: whether its receipt has come.
    receipts: Slab<bool>,
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl ThreadTransport {
    pub(super) fn new(network: Arc<Network>, rank: Rank) -> Self {
        let (arrivals, receipts) = (VecDeque::with_capacity(64), Slab::with_capacity(16));
        Self { network, rank, arrivals, receipts, spares: Vec::with_capacity(64), spare_bytes: 0 }
    }

    fn inbox(&self) -> &Receiver<Packet> {
        &self.network.inboxes[self.rank.0].1
    }

    fn post(&mut self, to: Rank, mut packet: Packet) {
        self.network.activity.fetch_add(1, AcqRel);
        while let Err(TrySendError::Full(refused)) = self.network.inboxes[to.0].0.try_send(packet) {
            if self.network.failure().is_some() {
                return;
            }
            // The other rank may be stuck on this one's full inbox in turn.
            self.empty_inbox();
            std::thread::yield_now();
            packet = refused;
        }
    }

    fn empty_inbox(&mut self) {
        while let Ok(packet) = self.inbox().try_recv() {
            self.network.activity.fetch_sub(1, AcqRel);
            self.file(packet);
        }
    }

    fn file(&mut self, packet: Packet) {
        match packet {
            Packet::Message(arrival) => self.arrivals.push_back(arrival),
            Packet::Receipt { ticket, buffer } => {
                if let Some(Ticket(index)) = ticket {
                    self.receipts[index] = true;
                }
                if buffer.capacity() > 0 && self.spare_bytes + buffer.capacity() <= SPARE_BYTES {
                    self.spare_bytes += buffer.capacity();
                    self.spares.push(buffer);
                }
            }
            Packet::JobFailed => {}
        }
    }

    /// An empty buffer: a recent spare of about the right size, if there is one.
    fn spare(&mut self, len: usize) -> Vec<u8> {
        let fits = |spare: &Vec<u8>| (len..=2 * len + 64).contains(&spare.capacity());
        let Some(index) = self.spares.iter().rposition(fits) else { return Vec::new() };
        let mut buffer = self.spares.swap_remove(index);
        self.spare_bytes -= buffer.capacity();
        buffer.clear();
        buffer
    }
}

impl Transport for ThreadTransport {
    unsafe fn start_send(&mut self, to: Rank, tag: TagId, payload: *const [u8]) -> Option<Ticket> {
        let len = payload.len();
        let mut buffer = self.spare(len);
        // SAFETY: the caller keeps the payload valid.
        buffer.extend_from_slice(unsafe { &*payload });
        let ticket =
            (len >= self.network.buffered_bytes).then(|| Ticket(self.receipts.insert(false)));
        let arrival = Arrival { source: self.rank, tag, len, inline: Some(buffer), ticket };
        self.post(to, Packet::Message(arrival));
        ticket
    }

    fn next_arrival(&mut self) -> Option<Arrival> {
        self.empty_inbox();
        self.arrivals.pop_front()
    }

    unsafe fn start_fetch(&mut self, arrival: Arrival, into: *mut u8) -> Option<Ticket> {
        let buffer = arrival.inline.expect("between threads, every payload comes along");
        // SAFETY: the caller provides room for the message.
        unsafe { into.copy_from_nonoverlapping(buffer.as_ptr(), buffer.len()) };
        self.post(arrival.source, Packet::Receipt { ticket: arrival.ticket, buffer });
        None
    }

    fn is_done(&mut self, Ticket(index): Ticket) -> bool {
        self.receipts[index] && self.receipts.remove(index)
    }

    fn check(&self) -> Result<(), Error> {
        self.network.failure().map_or(Ok(()), |failure| Err(Error::Stopped(failure.rank)))
    }

    fn rest(&mut self, _pause: Duration) -> Result<(), Error> {
        if self.network.activity.fetch_sub(1, AcqRel) == 1 {
            self.network.activity.fetch_add(1, AcqRel);
            return Err(Error::Deadlock);
        }
        // The packet's share of the activity becomes this rank's.
        let packet = self.inbox().recv().expect("the network keeps a sender for each inbox");
        self.file(packet);
        Ok(())
    }
}
