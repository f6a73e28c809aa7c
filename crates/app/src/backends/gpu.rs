//! A GPU that either backend has listed.

use anyhow::{Context, Result};
use conv::Algorithm;
use conv_cuda::{CudaBackend, Precision};
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::{Adapter, DeviceKind, Vulkan};

use super::Opened;

#[derive(Clone)]
pub enum Gpu {
    Cuda(conv_cuda::Gpu),
    Vulkan(Adapter),
}

impl Gpu {
    pub fn of_cuda() -> Result<Vec<Self>> {
        Ok(conv_cuda::Gpu::all()?.into_iter().map(Self::Cuda).collect())
    }

    /// The most capable first. A card that two drivers offer counts once, under the first.
    pub fn of_vulkan() -> Result<Vec<Self>> {
        let mut gpus: Vec<Self> = Vec::new();
        for new in Vulkan::load()?.adapters()?.into_iter().map(Self::Vulkan) {
            if !gpus.iter().any(|gpu| gpu.uuid() == new.uuid() && gpu.driver() != new.driver()) {
                gpus.push(new);
            }
        }
        Ok(gpus)
    }

    pub fn backend(&self) -> &'static str {
        match self {
            Self::Cuda(_) => "cuda",
            Self::Vulkan(_) => "vulkan",
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Cuda(gpu) => gpu.to_string(),
            Self::Vulkan(adapter) => adapter.name().into(),
        }
    }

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

    pub fn is_software(&self) -> bool {
        matches!(self, Self::Vulkan(adapter) if adapter.kind() == DeviceKind::Software)
    }

    pub fn driver(&self) -> String {
        match self {
            Self::Cuda(gpu) => gpu.driver(),
            Self::Vulkan(adapter) => adapter.driver(),
        }
    }

    pub fn uuid(&self) -> [u8; 16] {
        match self {
            Self::Cuda(gpu) => gpu.uuid(),
            Self::Vulkan(adapter) => adapter.uuid(),
        }
    }

    /// CUDA takes the `precision`, and Vulkan the `algorithm`.
    pub fn open(&self, precision: Precision, algorithm: Option<Algorithm>) -> Result<Opened> {
        Ok(match self {
            Self::Cuda(gpu) => Opened::Cuda(CudaBackend::new(gpu, precision)?.into()),
            Self::Vulkan(adapter) => {
                let device =
                    adapter.open().with_context(|| format!("cannot open {}", self.name()))?;
                let backend = VulkanBackend::new(device);
                Opened::Vulkan(Box::new(match algorithm {
                    Some(algorithm) => backend.with_algorithm(algorithm),
                    None => backend,
                }))
            }
        })
    }
}
