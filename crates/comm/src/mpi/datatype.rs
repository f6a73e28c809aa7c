//! Describes any number of bytes to MPI, whose counts are `i32`.
#![expect(unsafe_code)]

use mpi::datatype::UserDatatype;
use mpi::ffi::MPI_Datatype;
use mpi::traits::{AsRaw, Equivalence, UncommittedDatatype};

const BLOCK: usize = 1 << 30;

pub(super) fn byte() -> MPI_Datatype {
    u8::equivalent_datatype().as_raw()
}

/// Calls `start` with a count and a datatype that together span `len` bytes.
pub(super) fn with_bytes<R>(len: usize, start: impl FnOnce(i32, MPI_Datatype) -> R) -> R {
    if let Ok(count) = i32::try_from(len) {
        return start(count, byte());
    }
    let block = UserDatatype::contiguous(BLOCK as i32, &u8::equivalent_datatype());
    let (blocks, rest) = (len / BLOCK, len % BLOCK);
    // MPI keeps a datatype alive for the transfers that were started with it.
    let whole = UserDatatype::structured(
        &[blocks as i32, rest as i32],
        &[0, (blocks * BLOCK) as mpi::Address],
        &[block.dup(), u8::equivalent_datatype().dup()],
    );
    start(1, whole.as_raw())
}

/// The length of the message that `status` describes.
pub(super) fn bytes_in(status: &mpi::ffi::MPI_Status) -> usize {
    let mut count = 0;
    // SAFETY: both pointers are valid.
    unsafe { mpi::ffi::MPI_Get_elements_x(status, byte(), &mut count) };
    count as usize
}
