//! Makes a fast network stand in for one with more latency.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Comm;
use crate::transport::{Arrival, Transport};

#[derive(Default)]
pub(crate) struct Delay {
    latency: Duration,
    /// Each with the time at which it is due.
    held: VecDeque<(Instant, Arrival)>,
}

impl Delay {
    pub fn next_arrival(&mut self, transport: &mut dyn Transport) -> Option<Arrival> {
        if self.latency.is_zero() && self.holds_nothing() {
            return transport.next_arrival();
        }
        while let Some(arrival) = transport.next_arrival() {
            self.held.push_back((Instant::now() + self.latency, arrival));
        }
        self.held.pop_front_if(|(due, _)| *due <= Instant::now()).map(|(_, arrival)| arrival)
    }

    /// Only then may a rank sleep: nothing would wake it for a message that is here already.
    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }
}

impl Comm {
    /// Holds each message to this rank back by `latency`, to try a job as on a slower network.
    ///
    /// The time counts from the call that first sees the message. So one that came while the rank was
    /// computing is later than a real network would make it. MPI's own collectives are not held back.
    pub fn add_latency(&self, latency: Duration) {
        self.mailbox.borrow_mut().delay.latency = latency;
    }
}
