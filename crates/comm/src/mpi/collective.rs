//! MPI's own collectives, in the non-blocking forms that let a waiting rank sleep.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use mpi::collective::SystemOperation;
use mpi::ffi::{self, MPI_Comm, MPI_Request};
use mpi::traits::{AsRaw, Equivalence};

use super::datatype::byte;
use crate::Reduction;
use crate::reduction::NumberType;
use crate::transport::Collective;

/// # Safety
///
/// As for [`Transport::start_collective`](crate::transport::Transport::start_collective).
#[rustfmt::skip]
pub(super) unsafe fn start(collective: &mut Collective, comm: MPI_Comm, request: &mut MPI_Request) {
    // SAFETY: the caller keeps the buffers and layouts alive, and their lengths fit an `i32`.
    unsafe {
        match collective {
            Collective::Barrier => ffi::MPI_Ibarrier(comm, request),
            Collective::Broadcast { root, bytes } => ffi::MPI_Ibcast(
                write(bytes), bytes.len() as i32, byte(),
                root.0 as i32, comm, request,
            ),
            Collective::Scatter { root, all, layout, mine } => ffi::MPI_Iscatterv(
                read(all), layout.lens.as_ptr(), layout.offsets.as_ptr(), byte(),
                write(mine), mine.len() as i32, byte(),
                root.0 as i32, comm, request,
            ),
            Collective::Gather { root, mine, all, layout } => ffi::MPI_Igatherv(
                read(mine), mine.len() as i32, byte(),
                write(all), layout.lens.as_ptr(), layout.offsets.as_ptr(), byte(),
                root.0 as i32, comm, request,
            ),
            Collective::AllGather { mine, all, layout } => ffi::MPI_Iallgatherv(
                read(mine), mine.len() as i32, byte(),
                write(all), layout.lens.as_ptr(), layout.offsets.as_ptr(), byte(),
                comm, request,
            ),
            Collective::AllToAll { sent, to, received, from } => ffi::MPI_Ialltoallv(
                read(sent), to.lens.as_ptr(), to.offsets.as_ptr(), byte(),
                write(received), from.lens.as_ptr(), from.offsets.as_ptr(), byte(),
                comm, request,
            ),
            Collective::AllReduce { reduction, number, count, mine, result } => ffi::MPI_Iallreduce(
                read(mine), write(result), *count as i32, datatype(*number), operation(*reduction),
                comm, request,
            ),
        }
    };
}

// An empty slice of bytes has the address 1, which Open MPI takes for `MPI_IN_PLACE`. These two
// give it harmless addresses instead, and different ones, as a call's buffers must be.

fn read(bytes: &[u8]) -> *const c_void {
    if bytes.is_empty() { ptr::without_provenance(8) } else { bytes.as_ptr().cast() }
}

fn write(bytes: &mut [u8]) -> *mut c_void {
    if bytes.is_empty() { ptr::without_provenance_mut(16) } else { bytes.as_mut_ptr().cast() }
}

fn datatype(number: NumberType) -> ffi::MPI_Datatype {
    match number {
        NumberType::F32 => f32::equivalent_datatype(),
        NumberType::F64 => f64::equivalent_datatype(),
        NumberType::I32 => i32::equivalent_datatype(),
        NumberType::I64 => i64::equivalent_datatype(),
        NumberType::U32 => u32::equivalent_datatype(),
        NumberType::U64 => u64::equivalent_datatype(),
    }
    .as_raw()
}

fn operation(reduction: Reduction) -> ffi::MPI_Op {
    match reduction {
        Reduction::Sum => SystemOperation::sum(),
        Reduction::Min => SystemOperation::min(),
        Reduction::Max => SystemOperation::max(),
    }
    .as_raw()
}
