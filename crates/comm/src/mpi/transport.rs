//! Messages over two duplicated communicators.
//!
//! On `inline`, one receive for any source and tag always stands ready, with room for whatever may
//! come there. A short message travels on it whole. A long one travels on `bulk`, where it is
//! probed before it is received, and an empty notice on `inline` keeps its place in the order.
//! The lowest bit of the MPI tag marks a notice.
#![expect(unsafe_code)]

use std::mem::{self, ManuallyDrop};
use std::time::Duration;

use mpi::ffi::{self, MPI_Comm, MPI_Message, MPI_Request};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator};
use slab::Slab;

use super::datatype::{bytes_in, with_bytes};
use super::request::{INLINE_BYTES, StandingReceive, started, test};
use super::{Report, collective, failure};
use crate::address::TagId;
use crate::transport::{Arrival, Collective, Ticket, Transport};
use crate::{Error, Rank};

const NOTICE: i32 = 1;
const MOST_SPARES: usize = 64;

pub(super) fn mpi_tag(tag: TagId) -> i32 {
    i32::from(tag.0) << 1
}

pub(super) struct MpiTransport {
    inline: ManuallyDrop<SimpleCommunicator>,
    bulk: ManuallyDrop<SimpleCommunicator>,
    standing: StandingReceive,
    spares: Vec<Vec<u8>>,
    /// Each with that of any notice. Freeing those at once would be simpler, but MPICH 4.0 then
    /// loses the ones that a lone rank sends itself.
    requests: Slab<(MPI_Request, Option<MPI_Request>)>,
    probed: Slab<MPI_Message>,
    report: Option<Report>,
}

impl MpiTransport {
    pub(super) fn new(parent: &SimpleCommunicator, report: Option<Report>) -> Self {
        let duplicate = || {
            let copy = parent.duplicate();
            // SAFETY: the communicator is live. No call below checks a return code, so a host
            // program's milder handler must not be inherited.
            unsafe { ffi::MPI_Comm_set_errhandler(copy.as_raw(), ffi::RSMPI_ERRORS_ARE_FATAL) };
            ManuallyDrop::new(copy)
        };
        let (inline, bulk) = (duplicate(), duplicate());
        Self {
            standing: StandingReceive::new(&inline),
            inline,
            bulk,
            spares: Vec::with_capacity(MOST_SPARES),
            requests: Slab::with_capacity(16),
            probed: Slab::with_capacity(16),
            report,
        }
    }

    /// `inline` and `bulk`.
    pub(super) fn communicators(&self) -> [MPI_Comm; 2] {
        [self.inline.as_raw(), self.bulk.as_raw()]
    }

    /// Takes the message that a notice announced. It was sent first, so this wait is short.
    fn probe_bulk(&mut self, source: i32, tag: i32) -> (usize, Ticket) {
        // SAFETY: all zeros is a valid value of these C types, and the call fills them in.
        let (message, status) = unsafe {
            let (mut message, mut status) = mem::zeroed();
            ffi::MPI_Mprobe(source, tag, self.bulk.as_raw(), &mut message, &mut status);
            (message, status)
        };
        (bytes_in(&status), Ticket(self.probed.insert(message)))
    }

    fn track(&mut self, request: MPI_Request) -> Option<Ticket> {
        Some(Ticket(self.requests.insert((request, None))))
    }
}

impl Transport for MpiTransport {
    unsafe fn start_send(&mut self, to: Rank, tag: TagId, payload: *const [u8]) -> Option<Ticket> {
        let tag = mpi_tag(tag);
        let send = |len, tag, comm: &SimpleCommunicator| {
            with_bytes(len, |count, datatype| {
                let (from, to, comm) = (payload.cast(), to.0 as i32, comm.as_raw());
                // SAFETY: the caller keeps the payload valid, and `len` does not exceed it.
                started(|r| unsafe { _ = ffi::MPI_Isend(from, count, datatype, to, tag, comm, r) })
            })
        };
        if payload.len() <= INLINE_BYTES {
            return self.track(send(payload.len(), tag, &self.inline));
        }
        let request = send(payload.len(), tag, &self.bulk);
        let notice = send(0, tag | NOTICE, &self.inline);
        Some(Ticket(self.requests.insert((request, Some(notice)))))
    }

    fn next_arrival(&mut self) -> Option<Arrival> {
        let (status, payload) = self.standing.poll()?;
        let (source, tag) = (Rank(status.MPI_SOURCE as usize), TagId((status.MPI_TAG >> 1) as u16));
        if status.MPI_TAG & NOTICE != 0 {
            let (len, ticket) = self.probe_bulk(status.MPI_SOURCE, status.MPI_TAG & !NOTICE);
            return Some(Arrival { source, tag, len, inline: None, ticket: Some(ticket) });
        }
        if let (TagId::FAILED, Some(report)) = (tag, self.report) {
            failure::abort_for(source, payload, report);
        }
        let mut buffer = self.spares.pop().unwrap_or_default();
        payload.clone_into(&mut buffer);
        Some(Arrival { source, tag, len: buffer.len(), inline: Some(buffer), ticket: None })
    }

    unsafe fn start_fetch(&mut self, arrival: Arrival, into: *mut u8) -> Option<Ticket> {
        if let Some(buffer) = arrival.inline {
            // SAFETY: the caller provides room for the message, which the buffer holds.
            unsafe { into.copy_from_nonoverlapping(buffer.as_ptr(), arrival.len) };
            if self.spares.len() < MOST_SPARES {
                self.spares.push(buffer);
            }
        }
        let mut message = self.probed.remove(arrival.ticket?.0);
        self.track(with_bytes(arrival.len, |count, datatype| {
            // SAFETY: the caller provides room for the message until the request is done.
            started(|r| unsafe {
                ffi::MPI_Imrecv(into.cast(), count, datatype, &mut message, r);
            })
        }))
    }

    unsafe fn start_collective(&mut self, collective: &mut Collective) -> Option<Ticket> {
        let comm = self.bulk.as_raw();
        // SAFETY: the caller's duties are the same.
        self.track(started(|request| unsafe { collective::start(collective, comm, request) }))
    }

    fn is_done(&mut self, Ticket(index): Ticket) -> bool {
        let (request, notice) = &mut self.requests[index];
        notice.take_if(|notice| test(notice).is_some());
        let is_done = notice.is_none() && test(request).is_some();
        if is_done {
            self.requests.remove(index);
        }
        is_done
    }

    /// A failure aborts the job instead, because a started transfer cannot be taken back.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn rest(&mut self, pause: Duration) -> Result<(), Error> {
        std::thread::sleep(pause);
        Ok(())
    }
}

impl Drop for MpiTransport {
    fn drop(&mut self) {
        if !mpi::is_finalized() {
            // SAFETY: neither is used again, and MPI keeps them for what is still under way.
            unsafe {
                ManuallyDrop::drop(&mut self.inline);
                ManuallyDrop::drop(&mut self.bulk);
            }
        }
    }
}
