//! CUDA graphs: many kernels for the cost of one launch.
#![expect(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use crate::api::{Api, Handle, KernelNode};
use crate::driver::Owned;
use crate::{Context, Error, Module, Stream};

/// Kernels with their arguments, each of which begins when the one before has ended.
#[derive(Debug)]
pub struct Graph(Owned<Handle>);

impl Graph {
    /// Each of the `launches` is what [`Stream::launch`] takes.
    ///
    /// # Safety
    ///
    /// As there, in every replay. The modules and the buffers outlive the last.
    pub unsafe fn new<'a, T>(
        context: &Arc<Context>,
        launches: impl IntoIterator<Item = (&'a Module, &'a str, [u32; 2], T)>,
    ) -> Result<Self, Error> {
        let functions = &context.gpu().api;
        // SAFETY: it writes one handle.
        let create = |api: &Api, at: &mut _| unsafe { (api.cuGraphCreate)(at, 0) };
        let graph = Owned::create(context, "cuGraphCreate", create, functions.cuGraphDestroy)?;
        let mut last: Handle = ptr::null_mut();
        for (module, name, [blocks, threads], mut argument) in launches {
            let mut arguments = [(&raw mut argument).cast()];
            let node = KernelNode {
                function: module.function(name)?,
                grid: [blocks, 1, 1],
                block: [threads, 1, 1],
                shared_bytes: 0,
                arguments: arguments.as_mut_ptr(),
                extra: ptr::null_mut(),
            };
            let before = last;
            let (after, count) =
                if before.is_null() { (ptr::null(), 0) } else { (&raw const before, 1) };
            // SAFETY: it copies the node and its argument, and writes one handle.
            context.call("cuGraphAddKernelNode", |api| unsafe {
                (api.cuGraphAddKernelNode)(&mut last, graph.handle, after, count, &node)
            })?;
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
