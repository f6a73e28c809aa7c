//! Opens the devices that a rank convolves on.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use conv::{Algorithm, Cpu};
use conv_cuda::{CudaBackend, Gpu, Precision};
use conv_dist::{Device, share_of_devices};
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::{self, Adapter, DeviceKind, Vulkan};
use cpu_kernels::Isa;

use crate::cli::{BackendChoice, DeviceFlags};
use crate::launch::RankContext;

pub enum Opened {
    Cpu(Cpu),
    Cuda(Box<CudaBackend>),
    Vulkan(Box<VulkanBackend>),
}

impl From<Opened> for Device {
    fn from(opened: Opened) -> Self {
        match opened {
            Opened::Cpu(backend) => Self::new(backend),
            Opened::Cuda(backend) => Self::new(*backend),
            Opened::Vulkan(backend) => Self::new(*backend),
        }
    }
}

/// Collective.
pub fn devices(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Device>> {
    Ok(open(flags, rank)?.into_iter().map(Device::from).collect())
}

/// At least one. Collective.
pub fn open(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Opened>> {
    use BackendChoice::{Auto, Cpu, Cuda, Vulkan};
    let (algorithm, precision) = (flags.algorithm(), flags.precision());
    let backend = if flags.backend == Auto && algorithm.is_some() { Cpu } else { flags.backend };
    ensure!(algorithm.is_none() || backend == Cpu, "--algorithm is for --backend cpu alone");
    ensure!(
        precision == Precision::F32 || matches!(backend, Auto | Cuda),
        "--precision tf32 is for --backend cuda alone"
    );
    match backend {
        Auto => {
            // Ranks may choose differently, so all of them take part in dividing the cores.
            let cpu = cpu(None, rank)?;
            Ok(real_gpus(precision, rank).unwrap_or_else(|| vec![Opened::Cpu(cpu)]))
        }
        Cpu => Ok(vec![Opened::Cpu(cpu(algorithm, rank)?)]),
        Cuda => open_cuda(&Gpu::all().context("--backend cuda")?, precision, rank),
        Vulkan => open_vulkan(&vulkan_adapters().context("--backend vulkan")?, rank),
    }
}

/// Collective.
pub fn cpu(algorithm: Option<Algorithm>, rank: &RankContext) -> Result<Cpu> {
    let cpu = Cpu::new(rank.pool()?, Isa::from_env()?);
    Ok(match algorithm {
        Some(algorithm) => cpu.with_algorithm(algorithm),
        None => cpu,
    })
}

/// A software device is far slower than the CPU backend, so it does not count. Having no GPU is not
/// worth a note, but having one that cannot be used is.
fn real_gpus(precision: Precision, rank: &RankContext) -> Option<Vec<Opened>> {
    let or_note = |opened: Result<_>| {
        let note = |error: &_| {
            rank.note(format_args!("note: {} passes over a GPU: {error:#}", rank.comm.rank()));
        };
        opened.inspect_err(note).ok()
    };
    let cuda = match Gpu::all() {
        Err(conv_cuda::Error::NoDriver | conv_cuda::Error::NoGpu) => None,
        gpus => {
            or_note(gpus.map_err(Into::into).and_then(|gpus| open_cuda(&gpus, precision, rank)))
        }
    };
    cuda.or_else(|| {
        let adapters =
            vulkan_adapters().ok().filter(|all| all[0].kind() != DeviceKind::Software)?;
        or_note(open_vulkan(&adapters, rank))
    })
}

fn open_cuda(gpus: &[Gpu], precision: Precision, rank: &RankContext) -> Result<Vec<Opened>> {
    let open = |gpu| Ok(Opened::Cuda(CudaBackend::new(gpu, precision)?.into()));
    gpus[share_of_devices(rank.comm, gpus.len())].iter().map(open).collect()
}

pub fn vulkan_adapters() -> Result<Vec<Adapter>, compute::Error> {
    Vulkan::load()?.adapters()
}

/// Which of the host's `adapters` are this rank's. Only those of the most capable kind are shared
/// out, because each device gets as many filters as the others.
pub fn vulkan_share(adapters: &[Adapter], rank: &RankContext) -> Range<usize> {
    let best = adapters.iter().take_while(|adapter| adapter.kind() == adapters[0].kind());
    share_of_devices(rank.comm, best.count())
}

pub fn vulkan(adapter: &Adapter) -> Result<VulkanBackend> {
    let device = adapter.open().with_context(|| format!("cannot open {}", adapter.name()))?;
    Ok(VulkanBackend::new(device))
}

fn open_vulkan(adapters: &[Adapter], rank: &RankContext) -> Result<Vec<Opened>> {
    let open = |adapter| Ok(Opened::Vulkan(vulkan(adapter)?.into()));
    adapters[vulkan_share(adapters, rank)].iter().map(open).collect()
}
