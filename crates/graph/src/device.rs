//! What a device must do to run its share of a graph.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use sched::Pool;

use crate::op::Op;
use crate::{Error, Node, NodeId};

/// Owns buffers, says which operations it has, and runs stretches of them. What it lacks runs on
/// the CPU. [`conformance`](crate::conformance) checks all that it claims.
///
/// Calls take effect in their order, but may only be queued: [`Device::read`] waits, and may report
/// the failure of an earlier one. The host has tensors row by row, in words of four bytes, and a
/// device in any layout. It is never given a tensor with no rows to write or to read.
pub trait Device: Send {
    /// For people.
    fn name(&self) -> String;

    /// Whether it can run `op`, with all that is fused into it. It must have both operations on a
    /// KV cache, or neither.
    fn supports(&self, op: &Op) -> bool;

    /// Whether a buffer that was made for `first` can later hold `node`.
    fn can_reuse(&self, first: &Node, node: &Node) -> bool;

    /// Takes on the nodes `own` of a graph, in place of any before, and loads their weights. They
    /// run in this order, and read only each other. An [`Op::Copy`] among them is filled by
    /// [`Device::write`].
    fn load(&mut self, nodes: &[Node], own: &[NodeId], pool: &mut Pool) -> Result<(), Error>;

    /// Sets the count of each [`Rows`](crate::Rows), by its index. It is called before the first
    /// run, and after each change. Tensors may lose their values, but a KV cache may not.
    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error>;

    /// Copies a node's tensor from the host.
    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error>;

    /// Runs consecutive nodes, except those that have no rows. If it keeps the calling thread
    /// busy, it calls `meanwhile` now and then, which moves messages along.
    fn run(
        &mut self,
        nodes: &[NodeId],
        pool: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error>;

    /// Copies a node's tensor to the host.
    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error>;
}

/// An open GPU, which a job can plan with before it gives it a graph.
pub trait Accelerator: Debug + Send + Sync + RefUnwindSafe {
    /// For people.
    fn name(&self) -> String;

    /// As it is now.
    fn memory(&self) -> Result<DeviceMemory, Error>;

    /// With no graph yet.
    fn device(&self) -> Result<Box<dyn Device>, Error>;
}

/// The room on an [`Accelerator`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// The same in all processes of a host that share this memory.
    pub uuid: [u8; 16],
    /// In bytes.
    pub free: u64,
    /// The most bytes in one tensor, or in the keys of one KV cache. Weights are split to fit.
    pub largest_tensor: u64,
    /// Whether it is taken from the host's memory, as for an integrated GPU.
    pub is_hosts: bool,
}

impl DeviceMemory {
    /// Of a GPU that has its own, and no limit on a tensor.
    pub fn new(uuid: [u8; 16], free: u64) -> Self {
        Self { uuid, free, largest_tensor: u64::MAX, is_hosts: false }
    }
}
