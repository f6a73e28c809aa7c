//! A device that is ready for work.

use conv::{AnyBackend, Cpu};
use conv_cuda::CudaBackend;
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::DeviceKind;
use graph::{ConvDevice, Device};

use crate::Error;

/// A device that is ready for work, while it can still be set up by its kind.
#[derive(Debug)]
pub enum Opened {
    /// The rank's own threads.
    Cpu(Box<Cpu>),
    /// An NVIDIA GPU.
    Cuda(Box<CudaBackend>),
    /// A Vulkan device.
    Vulkan(Box<VulkanBackend>),
}

impl Opened {
    /// For single convolutions.
    pub fn into_backend(self) -> AnyBackend {
        match self {
            Self::Cpu(backend) => conv::erase(*backend),
            Self::Cuda(backend) => conv::erase(*backend),
            Self::Vulkan(backend) => conv::erase(*backend),
        }
    }

    /// For a graph.
    pub fn into_device(self) -> Result<Box<dyn Device>, Error> {
        Ok(match self {
            Self::Cpu(_) => Box::new(ConvDevice::new(self.into_backend())),
            Self::Cuda(backend) => Box::new(graph_cuda::device(*backend)?),
            Self::Vulkan(backend) => Box::new(graph_vulkan::device(*backend)),
        })
    }

    /// Whether its tensors lie in the host's memory.
    pub fn uses_host_memory(&self) -> bool {
        match self {
            Self::Cpu(_) => true,
            Self::Cuda(_) => false,
            Self::Vulkan(backend) => backend.adapter().kind() != DeviceKind::Discrete,
        }
    }

    /// The names of its GEMM tiles. The CPU has none.
    pub fn tiles(&self) -> Vec<String> {
        match self {
            Self::Cpu(_) => Vec::new(),
            Self::Cuda(backend) => backend.tiles(),
            Self::Vulkan(backend) => backend.tiles(),
        }
    }

    /// Uses one tile for every GEMM that is planned from now on.
    pub fn force_tile(&mut self, name: &str) -> Result<(), Error> {
        match self {
            Self::Cpu(_) => Err(Error::NoTiles),
            Self::Cuda(backend) => Ok(backend.force_tile(name)?),
            Self::Vulkan(backend) => Ok(backend.force_tile(name)?),
        }
    }
}
