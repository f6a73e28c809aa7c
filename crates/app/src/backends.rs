//! Opens the devices that a rank convolves on.

use anyhow::{Result, bail};
use conv::{Algorithm, Cpu};
use conv_dist::Device;
use cpu_kernels::Isa;

use crate::cli::{BackendChoice, ConvFlags};
use crate::launch::RankContext;

/// Collective.
pub fn open(flags: &ConvFlags, rank: &RankContext) -> Result<Vec<Device>> {
    match flags.backend {
        BackendChoice::Auto | BackendChoice::Cpu => {
            Ok(vec![Device::new(cpu(flags.algorithm(), rank)?)])
        }
        BackendChoice::Cuda => bail!("--backend cuda: this convoy has no CUDA backend"),
        BackendChoice::Vulkan => bail!("--backend vulkan: this convoy has no Vulkan backend"),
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
