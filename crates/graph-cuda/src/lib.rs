//! An NVIDIA GPU as a [`Device`] of a graph. A [`CudaGpu`] has the operations of transformers, and
//! [`device`] those of image models and text encoders: layers, and the functions of arrays.
//!
//! ```
//! use convoy_graph_cuda::graph::{Accelerator, Device, op::Op};
//! use convoy_graph_cuda::{CudaGpu, conv_cuda::Gpu};
//!
//! // With no driver or no GPU, `Gpu::all` says so.
//! for gpu in Gpu::all().unwrap_or_default() {
//!     let device = CudaGpu::open(&gpu)?.device()?;
//!     assert!(device.supports(&Op::Rope(64)) && !device.supports(&Op::GlobalAveragePool));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod driver;
mod kernels;

use std::sync::Arc;

use conv_cuda::{CudaBackend, CudaTensor, Gpu, Precision};
use cuda::{Context, Stream};
use graph::{Accelerator, Device, DeviceMemory, Error, conv};
use graph_gpu::{GpuDevice, NetworkDevice};

use self::driver::CudaDriver;

// Their types are part of this crate's interface.
pub use {conv_cuda, graph};

/// The GPU that `backend` has opened, which convolves as that has been set up to.
pub fn device(backend: CudaBackend) -> Result<impl Device + 'static, conv_cuda::Error> {
    let (context, stream) = backend.queue();
    let driver = CudaDriver::new(context, Arc::clone(stream))?;
    let as_tensor = |buffer: &_, shape| conv::Erased::new(CudaTensor::within(buffer, shape));
    Ok(NetworkDevice::new(conv::erase(backend), driver, as_tensor))
}

/// An open GPU, for transformers. On their first use, its kernels check themselves.
#[derive(Debug)]
pub struct CudaGpu(Arc<Context>);

impl CudaGpu {
    /// Fails if it is too old.
    pub fn open(gpu: &Gpu) -> Result<Self, conv_cuda::Error> {
        gpu.supports(Precision::F32)?;
        Context::new(gpu).map(Self)
    }
}

impl Accelerator for CudaGpu {
    fn name(&self) -> String {
        self.0.gpu().to_string()
    }

    fn memory(&self) -> Result<DeviceMemory, Error> {
        let free = self.0.free_bytes().map_err(|error| Error::Device(error.into()))?;
        let mut memory = DeviceMemory::new(self.0.gpu().uuid(), free as u64);
        memory.largest_tensor = graph_gpu::Limits::new(1).largest_buffer as u64 * 4;
        Ok(memory)
    }

    fn device(&self) -> Result<Box<dyn Device>, Error> {
        let driver = Stream::new(&self.0).and_then(|it| CudaDriver::new(&self.0, it.into()));
        Ok(Box::new(GpuDevice::new(driver.map_err(|error| Error::Device(error.into()))?)))
    }
}
