//! MPI's requests, and the one receive that always stands ready.
#![expect(unsafe_code)]

use std::mem;

use mpi::ffi::{self, MPI_Request, MPI_Status};
use mpi::topology::SimpleCommunicator;
use mpi::traits::AsRaw;

use super::datatype::byte;

/// Within what Open MPI sends through shared memory without a handshake.
pub(super) const INLINE_BYTES: usize = 4000;

/// A persistent receive of up to [`INLINE_BYTES`], for any source and tag.
pub(super) struct StandingReceive {
    request: MPI_Request,
    buffer: Vec<u8>,
    /// It is started again on the next poll, not at once, which keeps that cost out of the time
    /// from a message to its reply.
    active: bool,
}

impl StandingReceive {
    /// No message on `comm` may be longer than [`INLINE_BYTES`].
    pub(super) fn new(comm: &SimpleCommunicator) -> Self {
        let mut buffer = vec![0; INLINE_BYTES];
        let (into, count) = (buffer.as_mut_ptr().cast(), INLINE_BYTES as i32);
        // SAFETY: the buffer is kept beside the request.
        let request = started(|request| unsafe {
            let (source, tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
            ffi::MPI_Recv_init(into, count, byte(), source, tag, comm.as_raw(), request);
        });
        Self { request, buffer, active: false }
    }

    pub(super) fn poll(&mut self) -> Option<(MPI_Status, &[u8])> {
        if !mem::replace(&mut self.active, true) {
            // SAFETY: the request is inactive, and nothing borrows the buffer.
            unsafe { ffi::MPI_Start(&mut self.request) };
        }
        let status = test(&mut self.request)?;
        self.active = false;
        let mut len = 0;
        // SAFETY: both pointers are valid.
        unsafe { ffi::MPI_Get_count(&status, byte(), &mut len) };
        Some((status, &self.buffer[..len as usize]))
    }
}

impl Drop for StandingReceive {
    fn drop(&mut self) {
        if mpi::is_finalized() {
            return;
        }
        // SAFETY: MPI is running, and is done with the buffer once the wait returns.
        unsafe {
            if self.active {
                ffi::MPI_Cancel(&mut self.request);
                ffi::MPI_Wait(&mut self.request, ffi::RSMPI_STATUS_IGNORE);
            }
            ffi::MPI_Request_free(&mut self.request);
        }
    }
}

/// The request that `start` fills in.
pub(super) fn started(start: impl FnOnce(&mut MPI_Request)) -> MPI_Request {
    // SAFETY: a constant of the MPI library.
    let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
    start(&mut request);
    request
}

pub(super) fn test(request: &mut MPI_Request) -> Option<MPI_Status> {
    let mut done = 0;
    // SAFETY: the request is live, and all zeros is a valid status.
    unsafe {
        let mut status = mem::zeroed();
        ffi::MPI_Test(request, &mut done, &mut status);
        (done != 0).then_some(status)
    }
}
