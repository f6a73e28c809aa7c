//! The driver's objects, each of which frees itself. The order of streams is left to the caller.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use crate::api::{Address, Api, EVENT_DISABLE_TIMING, Handle, STREAM_NON_BLOCKING, Status};
use crate::{Error, Gpu};

/// A GPU's primary context, which all its other objects keep alive.
#[derive(Debug)]
pub struct Context {
    gpu: Gpu,
    handle: Handle,
}

// SAFETY: the driver may be called from any thread, and each call here binds the context first.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Opens `gpu`.
    pub fn new(gpu: &Gpu) -> Result<Arc<Self>, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: the device is the driver's.
        let status = unsafe { (gpu.api.cuDevicePrimaryCtxRetain)(&mut handle, gpu.handle) };
        gpu.api.check(gpu, "cuDevicePrimaryCtxRetain", status)?;
        Ok(Arc::new(Self { gpu: gpu.clone(), handle }))
    }

    /// The one that was opened.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Every call goes through here, and is checked.
    pub(crate) fn call(
        &self,
        name: &'static str,
        call: impl FnOnce(&Api) -> Status,
    ) -> Result<(), Error> {
        let (gpu, api) = (&self.gpu, &self.gpu.api);
        // SAFETY: the context lives as long as `self`.
        api.check(gpu, "cuCtxSetCurrent", unsafe { (api.cuCtxSetCurrent)(self.handle) })?;
        api.check(gpu, name, call(api))
    }

    /// Of the GPU's memory.
    pub fn free_bytes(&self) -> Result<usize, Error> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two numbers.
        self.call("cuMemGetInfo", |api| unsafe { (api.cuMemGetInfo_v2)(&mut free, &mut total) })?;
        Ok(free)
    }

    /// Waits until the GPU has finished all that it was given.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: it takes no pointer.
        self.call("cuCtxSynchronize", |api| unsafe { (api.cuCtxSynchronize)() })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that was made in the context has held on to it until now.
        let _ = unsafe { (self.gpu.api.cuDevicePrimaryCtxRelease_v2)(self.gpu.handle) };
    }
}

/// Something of the driver's, which is freed once the GPU has finished all that it was given.
#[derive(Debug)]
pub(crate) struct Owned<H: Copy> {
    context: Arc<Context>,
    pub handle: H,
    free: unsafe extern "C" fn(H) -> Status,
}

// SAFETY: as for `Context`.
unsafe impl<H: Copy> Send for Owned<H> {}

impl<H: Copy + Default> Owned<H> {
    pub fn create(
        context: &Arc<Context>,
        name: &'static str,
        create: impl FnOnce(&Api, &mut H) -> Status,
        free: unsafe extern "C" fn(H) -> Status,
    ) -> Result<Self, Error> {
        let mut handle = H::default();
        context.call(name, |api| create(api, &mut handle))?;
        Ok(Self { handle, context: Arc::clone(context), free })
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

/// A mark in a stream, which the host or another stream can wait for.
#[derive(Debug)]
pub struct Event(Owned<Handle>);

/// A queue of copies and kernels, which run in their order.
#[derive(Debug)]
pub struct Stream(Owned<Handle>);

// SAFETY: the driver lets any threads queue work on one stream.
unsafe impl Sync for Stream {}

/// Floats on the GPU.
#[derive(Debug)]
pub struct Buffer {
    memory: Owned<Address>,
    len: usize,
}

/// Floats in host memory that the GPU can copy by itself.
#[derive(Debug)]
pub struct Pinned {
    memory: Owned<*mut c_void>,
    len: usize,
}

fn bytes(floats: usize) -> usize {
    floats.max(1).saturating_mul(size_of::<f32>())
}

impl Buffer {
    /// Room for `len` floats, whose values are not specified.
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self, Error> {
        // SAFETY: it writes one address.
        let allocate = |api: &Api, start: &mut _| unsafe { (api.cuMemAlloc_v2)(start, bytes(len)) };
        let memory = Owned::create(context, "cuMemAlloc", allocate, context.gpu.api.cuMemFree_v2)?;
        Ok(Self { memory, len })
    }

    /// For a kernel that runs in `context`.
    pub fn address(&self, context: &Arc<Context>) -> Result<u64, Error> {
        Arc::ptr_eq(context, &self.memory.context)
            .then_some(self.memory.handle)
            .ok_or(Error::Foreign)
    }

    fn start_of(&self, first: usize, len: usize) -> Address {
        assert!(first <= self.len && len <= self.len - first);
        self.memory.handle + (first * size_of::<f32>()) as Address
    }

    /// How many floats it has room for.
    pub fn capacity(&self) -> usize {
        self.len
    }
}

impl Pinned {
    /// Room for `len` floats, which are zero.
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self, Error> {
        // SAFETY: it writes one address.
        let allocate = |api: &Api, at: &mut _| unsafe { (api.cuMemHostAlloc)(at, bytes(len), 0) };
        let free = context.gpu.api.cuMemFreeHost;
        let memory = Owned::create(context, "cuMemHostAlloc", allocate, free)?;
        // SAFETY: the allocation is new, and as long as what is cleared.
        unsafe { memory.handle.cast::<u8>().write_bytes(0, bytes(len)) };
        Ok(Self { memory, len })
    }

    /// Its floats.
    ///
    /// # Safety
    ///
    /// No copy to or from it is under way.
    pub unsafe fn values(&mut self) -> &mut [f32] {
        // SAFETY: the caller's duty.
        unsafe { self.part(0..self.len) }
    }

    /// Some of its floats.
    ///
    /// # Safety
    ///
    /// No copy to or from those is under way.
    ///
    /// # Panics
    ///
    /// If it has fewer.
    pub unsafe fn part(&mut self, part: Range<usize>) -> &mut [f32] {
        // SAFETY: the memory is initialised, and the caller vouches that the GPU leaves it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start_of(&part).cast(), part.len()) }
    }

    fn start_of(&self, part: &Range<usize>) -> *mut c_void {
        assert!(part.start <= part.end && part.end <= self.len);
        self.memory.handle.wrapping_byte_add(part.start * size_of::<f32>())
    }
}

impl Event {
    /// With no mark yet.
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: it writes one handle.
        let create =
            |api: &Api, at: &mut _| unsafe { (api.cuEventCreate)(at, EVENT_DISABLE_TIMING) };
        Owned::create(context, "cuEventCreate", create, context.gpu.api.cuEventDestroy_v2).map(Self)
    }

    /// Until its last mark is reached. With none, it returns at once.
    pub fn wait(&self) -> Result<(), Error> {
        let Owned { context, handle, .. } = &self.0;
        // SAFETY: the event is alive.
        context.call("cuEventSynchronize", |api| unsafe { (api.cuEventSynchronize)(*handle) })
    }
}

impl Stream {
    /// One that does not wait for the default stream.
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: it writes one handle.
        let create =
            |api: &Api, at: &mut _| unsafe { (api.cuStreamCreate)(at, STREAM_NON_BLOCKING) };
        let free = context.gpu.api.cuStreamDestroy_v2;
        Owned::create(context, "cuStreamCreate", create, free).map(Self)
    }

    /// Lends `call` the stream's handle too.
    pub(crate) fn call(
        &self,
        name: &'static str,
        call: impl FnOnce(&Api, Handle) -> Status,
    ) -> Result<(), Error> {
        self.0.context.call(name, |api| call(api, self.0.handle))
    }

    /// `event` is reached once all that the stream has been given so far is done.
    pub fn mark(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are alive.
        self.call("cuEventRecord", |api, stream| unsafe {
            (api.cuEventRecord)(event.0.handle, stream)
        })
    }

    /// What the stream is given from now on waits until `event` is reached.
    pub fn wait_for(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are alive.
        self.call("cuStreamWaitEvent", |api, stream| unsafe {
            (api.cuStreamWaitEvent)(stream, event.0.handle, 0)
        })
    }

    /// Whether all that it has been given is done.
    pub fn is_idle(&self) -> Result<bool, Error> {
        let mut is_idle = true;
        // SAFETY: the stream is alive.
        self.call("cuStreamQuery", |api, stream| match unsafe { (api.cuStreamQuery)(stream) } {
            Status::NOT_READY => {
                is_idle = false;
                Status::SUCCESS
            }
            status => status,
        })?;
        Ok(is_idle)
    }

    /// Queues a copy of a `part` of `from`, to the floats of `to` from `first` on.
    ///
    /// # Panics
    ///
    /// If either has too few.
    pub fn copy_to_gpu(
        &self,
        (from, part): (&Pinned, Range<usize>),
        (to, first): (&Buffer, usize),
    ) -> Result<(), Error> {
        let (from, to) = (from.start_of(&part), to.start_of(first, part.len()));
        // SAFETY: both are long enough, and are not freed before the GPU is done.
        self.call("cuMemcpyHtoDAsync", |api, stream| unsafe {
            (api.cuMemcpyHtoDAsync_v2)(to, from, part.len() * size_of::<f32>(), stream)
        })
    }

    /// Likewise, the other way.
    pub fn copy_to_host(
        &self,
        (from, first): (&Buffer, usize),
        (to, part): (&Pinned, Range<usize>),
    ) -> Result<(), Error> {
        let (from, to) = (from.start_of(first, part.len()), to.start_of(&part));
        // SAFETY: as above.
        self.call("cuMemcpyDtoHAsync", |api, stream| unsafe {
            (api.cuMemcpyDtoHAsync_v2)(to, from, part.len() * size_of::<f32>(), stream)
        })
    }
}
