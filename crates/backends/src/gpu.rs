//! A GPU that either backend has listed.

use std::sync::Arc;

use conv::Algorithm;
use conv_cuda::{CudaBackend, Precision};
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::{Adapter, Device, DeviceKind, Vulkan};
use graph::Accelerator;
use graph_cuda::CudaGpu;
use graph_vulkan::VulkanGpu;

use crate::{Error, Opened};

/// A GPU that either backend has listed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Gpu {
    /// By NVIDIA's driver.
    Cuda(conv_cuda::Gpu),
    /// By a Vulkan driver.
    Vulkan(Adapter),
}

impl Gpu {
    /// Those that `CUDA_VISIBLE_DEVICES` leaves. There is at least one.
    pub fn of_cuda() -> Result<Vec<Self>, Error> {
        Ok(conv_cuda::Gpu::all()?.into_iter().map(Self::Cuda).collect())
    }

    /// The most capable first. A card that two drivers offer counts once, under the first.
    pub fn of_vulkan() -> Result<Vec<Self>, Error> {
        let mut gpus: Vec<Self> = Vec::new();
        for new in Vulkan::load()?.adapters()?.into_iter().map(Self::Vulkan) {
            if !gpus.iter().any(|gpu| gpu.uuid() == new.uuid() && gpu.driver() != new.driver()) {
                gpus.push(new);
            }
        }
        Ok(gpus)
    }

    /// `cuda` or `vulkan`.
    pub fn backend(&self) -> &'static str {
        match self {
            Self::Cuda(_) => "cuda",
            Self::Vulkan(_) => "vulkan",
        }
    }

    /// For people.
    pub fn name(&self) -> String {
        match self {
            Self::Cuda(gpu) => gpu.to_string(),
            Self::Vulkan(adapter) => adapter.name().into(),
        }
    }

    /// `gpu` for CUDA's, and `discrete`, `integrated` or `software` for Vulkan's.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cuda(_) => "gpu",
            Self::Vulkan(adapter) => match adapter.kind() {
                DeviceKind::Discrete => "discrete",
                DeviceKind::Integrated => "integrated",
                _ => "software",
            },
        }
    }

    /// Whether it is a driver that runs on the CPU.
    pub fn is_software(&self) -> bool {
        matches!(self, Self::Vulkan(adapter) if adapter.kind() == DeviceKind::Software)
    }

    /// With its version.
    pub fn driver(&self) -> String {
        match self {
            Self::Cuda(gpu) => gpu.driver(),
            Self::Vulkan(adapter) => adapter.driver(),
        }
    }

    /// The same in every process, and in both backends.
    pub fn uuid(&self) -> [u8; 16] {
        match self {
            Self::Cuda(gpu) => gpu.uuid(),
            Self::Vulkan(adapter) => adapter.uuid(),
        }
    }

    /// For language models.
    pub fn open_accelerator(&self) -> Result<Arc<dyn Accelerator>, Error> {
        Ok(match self {
            Self::Cuda(gpu) => Arc::new(CudaGpu::open(gpu)?),
            Self::Vulkan(adapter) => Arc::new(VulkanGpu::new(self.open_vulkan(adapter)?)),
        })
    }

    /// For convolution. CUDA takes the `precision`, and Vulkan the `algorithm`.
    pub fn open(
        &self,
        precision: Precision,
        algorithm: Option<Algorithm>,
    ) -> Result<Opened, Error> {
        Ok(match self {
            Self::Cuda(gpu) => Opened::Cuda(CudaBackend::new(gpu, precision)?.into()),
            Self::Vulkan(adapter) => {
                let backend = VulkanBackend::new(self.open_vulkan(adapter)?);
                Opened::Vulkan(Box::new(match algorithm {
                    Some(algorithm) => backend.with_algorithm(algorithm),
                    None => backend,
                }))
            }
        })
    }

    fn open_vulkan(&self, adapter: &Adapter) -> Result<Device, Error> {
        adapter.open().map_err(|cause| Error::CannotOpen { gpu: self.name(), cause })
    }
}
