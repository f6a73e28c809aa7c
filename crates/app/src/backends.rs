//! Opens the devices that a rank convolves on.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use conv::{Algorithm, Cpu};
use conv_dist::{Device, share_of_devices};
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::{self, Adapter, DeviceKind, Vulkan};
use cpu_kernels::Isa;

use crate::cli::{BackendChoice, ConvFlags};
use crate::launch::RankContext;

/// Collective.
pub fn open(flags: &ConvFlags, rank: &RankContext) -> Result<Vec<Device>> {
    let algorithm = flags.algorithm();
    match flags.backend {
        BackendChoice::Auto if algorithm.is_none() => {
            // Ranks may choose differently, so all of them take part in dividing the cores.
            let cpu = cpu(None, rank)?;
            Ok(gpus(rank).unwrap_or_else(|| vec![Device::new(cpu)]))
        }
        BackendChoice::Auto | BackendChoice::Cpu => Ok(vec![Device::new(cpu(algorithm, rank)?)]),
        BackendChoice::Cuda => bail!("--backend cuda: this convoy has no CUDA backend"),
        BackendChoice::Vulkan => {
            ensure!(algorithm.is_none(), "--algorithm is for --backend cpu alone");
            open_vulkan(&vulkan_adapters().context("--backend vulkan")?, rank)
        }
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

/// A software device is far slower than the CPU backend, so it does not count.
fn gpus(rank: &RankContext) -> Option<Vec<Device>> {
    let adapters = vulkan_adapters().ok().filter(|all| all[0].kind() != DeviceKind::Software)?;
    let explain =
        |error: &_| rank.note(format_args!("note: {} uses its CPU: {error:#}", rank.comm.rank()));
    open_vulkan(&adapters, rank).inspect_err(explain).ok()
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

fn open_vulkan(adapters: &[Adapter], rank: &RankContext) -> Result<Vec<Device>> {
    adapters[vulkan_share(adapters, rank)]
        .iter()
        .map(|adapter| vulkan(adapter).map(Device::new))
        .collect()
}
