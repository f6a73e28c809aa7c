//! CUDA graphs: many kernels for the cost of one launch.
#![expect(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use crate::api::{Api, Edge, Handle, KernelNode};
use crate::driver::Owned;
use crate::{Context, Error, Kernel, Stream};

/// Kernels with their arguments, which follow one another as in a stream.
#[derive(Debug)]
pub struct Graph(Owned<Handle>);

impl Graph {
    /// Each of the `launches` is what [`Stream::launch`] takes.
    ///
    /// # Safety
    ///
    /// As there, in every replay. The kernels and the buffers outlive the last.
    pub unsafe fn new<'a, T>(
        context: &Arc<Context>,
        launches: impl IntoIterator<Item = (&'a Kernel, u32, T)>,
    ) -> Result<Self, Error> {
        let functions = &context.gpu().api;
        // SAFETY: it writes one handle.
        let create = |api: &Api, at: &mut _| unsafe { (api.cuGraphCreate)(at, 0) };
        let graph = Owned::create(context, "cuGraphCreate", create, functions.cuGraphDestroy)?;
        let mut last: Handle = ptr::null_mut();
        for (kernel, blocks, mut argument) in launches {
            let mut arguments = [(&raw mut argument).cast()];
            let node = KernelNode {
                function: kernel.function,
                grid: [blocks, 1, 1],
                block: [kernel.threads, 1, 1],
                shared_bytes: kernel.shared_bytes,
                arguments: arguments.as_mut_ptr(),
                extra: ptr::null_mut(),
            };
            let before = last;
            let add_edges = functions.cuGraphAddDependencies_v2;
            let overlapping = add_edges.filter(|_| kernel.overlaps && !before.is_null());
            let is_after = !before.is_null() && overlapping.is_none();
            let (after, count) = if is_after { (&raw const before, 1) } else { (ptr::null(), 0) };
            // SAFETY: it copies the node and its argument, and writes one handle.
            context.call("cuGraphAddKernelNode", |api| unsafe {
                (api.cuGraphAddKernelNode)(&mut last, graph.handle, after, count, &node)
            })?;
            if let Some(add_edges) = overlapping {
                // SAFETY: both nodes are the graph's.
                context.call("cuGraphAddDependencies", |_| unsafe {
                    add_edges(graph.handle, &before, &last, &Edge::OVERLAPPING, 1)
                })?;
            }
        }
        // SAFETY: it writes one handle, which needs the graph no more.
        let compile = |api: &Api, at: &mut _| unsafe {
            (api.cuGraphInstantiateWithFlags)(at, graph.handle, 0)
        };
        Owned::create(context, "cuGraphInstantiate", compile, functions.cuGraphExecDestroy)
            .map(Self)
    }
}

impl Stream {
    /// Queues all of a graph's kernels.
    pub fn replay(&self, graph: &Graph) -> Result<(), Error> {
        // SAFETY: both are alive, and whoever made the graph has vouched for its kernels.
        self.call("cuGraphLaunch", |api, stream| unsafe {
            (api.cuGraphLaunch)(graph.0.handle, stream)
        })
    }
}
