//! The driver's objects, each of which frees itself.
//!
//! cudarc's own owners put their events around every use of a buffer. These leave the order of
//! streams to `transfer.rs`, where it is the point.
#![expect(unsafe_code)]

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};

use crate::gpu::failed;
use crate::{Error, Gpu};

#[derive(Debug)]
pub(crate) struct Context {
    pub gpu: Gpu,
    handle: sys::CUcontext,
}

// SAFETY: the driver may be called from any thread, and each call here binds the context first.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(gpu: &Gpu) -> Result<Arc<Self>, Error> {
        // SAFETY: the handle is the driver's.
        let handle = unsafe { result::primary_ctx::retain(gpu.handle) };
        let handle = handle.map_err(|error| failed(gpu, "cuDevicePrimaryCtxRetain", error))?;
        Ok(Arc::new(Self { gpu: gpu.clone(), handle }))
    }

    /// Every call goes through here, and is checked.
    fn call<T>(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        // SAFETY: the context lives as long as `self`.
        let bound = unsafe { result::ctx::set_current(self.handle) };
        bound.and_then(|()| call()).map_err(|error| failed(&self.gpu, name, error))
    }

    pub fn free_bytes(&self) -> Result<usize, Error> {
        Ok(self.call("cuMemGetInfo", result::mem_get_info)?.0)
    }

    pub fn synchronize(&self) -> Result<(), Error> {
        self.call("cuCtxSynchronize", result::ctx::synchronize)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that was made in the context has held on to it until now.
        let _ = unsafe { result::primary_ctx::release(self.gpu.handle) };
    }
}

/// Something of the driver's, which is freed once the GPU has finished all that it was given.
#[derive(Debug)]
pub(crate) struct Owned<H: Copy> {
    context: Arc<Context>,
    handle: H,
    free: unsafe fn(H) -> Result<(), DriverError>,
}

// SAFETY: as for `Context`.
unsafe impl<H: Copy> Send for Owned<H> {}

impl<H: Copy> Owned<H> {
    fn create(
        context: &Arc<Context>,
        name: &'static str,
        create: impl FnOnce() -> Result<H, DriverError>,
        free: unsafe fn(H) -> Result<(), DriverError>,
    ) -> Result<Self, Error> {
        Ok(Self { handle: context.call(name, create)?, context: Arc::clone(context), free })
    }
}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        // After a failure the GPU may still be using it, so then it is left.
        if self.context.synchronize().is_ok() {
            // SAFETY: `free` is the handle's own function, and nothing uses the handle any more.
            let _ = unsafe { (self.free)(self.handle) };
        }
    }
}

pub(crate) type Event = Owned<sys::CUevent>;
pub(crate) type Stream = Owned<sys::CUstream>;
pub(crate) type Module = Owned<sys::CUmodule>;

/// Floats on the GPU.
#[derive(Debug)]
pub(crate) struct Buffer {
    memory: Owned<sys::CUdeviceptr>,
    len: usize,
}

/// Floats in host memory that the GPU can copy by itself.
#[derive(Debug)]
pub(crate) struct Pinned {
    memory: Owned<*mut c_void>,
    len: usize,
}

fn bytes(floats: usize) -> usize {
    floats.max(1).saturating_mul(size_of::<f32>())
}

impl Buffer {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self, Error> {
        // SAFETY: any bits are a float.
        let allocate = || unsafe { result::malloc_sync(bytes(len)) };
        Ok(Self { memory: Owned::create(context, "cuMemAlloc", allocate, result::free_sync)?, len })
    }

    /// For a kernel that runs in `context`.
    pub fn address(&self, context: &Arc<Context>) -> Result<u64, Error> {
        Arc::ptr_eq(context, &self.memory.context)
            .then_some(self.memory.handle)
            .ok_or(Error::Foreign)
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self, Error> {
        // SAFETY: the memory is the driver's new allocation, and is as long as what is cleared.
        let allocate = || unsafe {
            result::malloc_host(bytes(len), 0).inspect(|start| start.write_bytes(0, bytes(len)))
        };
        Ok(Self {
            memory: Owned::create(context, "cuMemHostAlloc", allocate, result::free_host)?,
            len,
        })
    }

    /// # Safety
    ///
    /// No copy to or from it is under way.
    pub unsafe fn values(&mut self) -> &mut [f32] {
        // SAFETY: the memory is initialised, and the caller vouches that the GPU leaves it alone.
        unsafe { std::slice::from_raw_parts_mut(self.memory.handle.cast(), self.len) }
    }
}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let create = || result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Self::create(context, "cuEventCreate", create, result::event::destroy)
    }

    /// Until its last mark is reached. With none, it returns at once.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is alive.
        self.context
            .call("cuEventSynchronize", || unsafe { result::event::synchronize(self.handle) })
    }
}

impl Module {
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Self, Error> {
        let text = CString::new(ptx).expect("PTX is text");
        // SAFETY: the text ends with a zero.
        let load = || unsafe { result::module::load_data(text.as_ptr().cast()) };
        Self::create(context, "cuModuleLoadData", load, result::module::unload)
    }
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let create = || result::stream::create(result::stream::StreamKind::NonBlocking);
        Self::create(context, "cuStreamCreate", create, result::stream::destroy)
    }

    /// `event` is reached once all that the stream has been given so far is done.
    pub fn mark(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are alive.
        self.context
            .call("cuEventRecord", || unsafe { result::event::record(event.handle, self.handle) })
    }

    /// What the stream is given from now on waits until `event` is reached.
    pub fn wait_for(&self, event: &Event) -> Result<(), Error> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both are alive.
        self.context.call("cuStreamWaitEvent", || unsafe {
            result::stream::wait_event(self.handle, event.handle, flags)
        })
    }

    pub fn copy_to_gpu(&self, from: &Pinned, to: &Buffer, len: usize) -> Result<(), Error> {
        assert!(len <= from.len && len <= to.len);
        let (from, to) = (from.memory.handle, to.memory.handle);
        // SAFETY: both are long enough, and are not freed before the GPU is done.
        self.context.call("cuMemcpyHtoDAsync", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from, bytes(len), self.handle).result()
        })
    }

    pub fn copy_to_host(&self, from: &Buffer, to: &Pinned, len: usize) -> Result<(), Error> {
        assert!(len <= from.len && len <= to.len);
        let (from, to) = (from.memory.handle, to.memory.handle);
        // SAFETY: as above.
        self.context.call("cuMemcpyDtoHAsync", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(to, from, bytes(len), self.handle).result()
        })
    }

    /// # Safety
    ///
    /// The kernel takes one `T`, and with this one and this grid stays within its buffers.
    pub unsafe fn launch<T>(
        &self,
        module: &Module,
        name: &str,
        [blocks, threads]: [u32; 2],
        mut argument: T,
    ) -> Result<(), Error> {
        let name = CString::new(name).expect("a name is text");
        // SAFETY: the module is alive.
        let function = self.context.call("cuModuleGetFunction", || unsafe {
            result::module::get_function(module.handle, name)
        })?;
        let arguments = &mut [(&raw mut argument).cast()];
        // SAFETY: the caller's duty.
        self.context.call("cuLaunchKernel", || unsafe {
            result::launch_kernel(
                function,
                (blocks, 1, 1),
                (threads, 1, 1),
                0,
                self.handle,
                arguments,
            )
        })
    }
}
