//! From the flags that choose devices to a rank's open ones.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use backends::{Chooser, Error, Kind, Notice, Opened};
use conv::{Algorithm, Cpu, CpuOptions};
use cpu_kernels::Isa;
use graph::{Accelerator, Processor};

use crate::cli::DeviceFlags;
use crate::launch::{RankContext, start_pool};

pub const TILE_NEEDS_GPU: &str = "--tile is for --backend cuda and vulkan";

pub fn chooser<'a>(rank: &'a RankContext) -> Chooser<'a, impl Fn(Notice)> {
    let own = rank.comm.rank();
    Chooser::new(rank.comm, move |notice| match notice {
        Notice::PassedOver(reason) => {
            rank.note(format_args!("note: {own} passes over a GPU: {reason}"));
        }
        Notice::TakesHidden(variable) => {
            rank.warn(format_args!(
                "{variable} hides the GPUs of {own}, but --backend vulkan takes them"
            ));
        }
        other => rank.warn(format_args!("{own}: {other:?}")),
    })
}

/// At least one. Collective, whichever backend each rank was given.
pub fn open(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Opened>> {
    let gpus = chooser(rank).open(flags.choice()).map_err(name_the_flag)?;
    if gpus.is_empty() {
        return Ok(vec![Opened::Cpu(cpu(flags.algorithm(), rank)?.into())]);
    }
    // The other ranks of the host may still be dividing its cores.
    Ok(rank.comm.core_share().map(|_| gpus)?)
}

/// Collective.
pub fn for_convolution(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<conv_dist::Device>> {
    Ok(open(flags, rank)?.into_iter().map(|opened| opened.into_backend().into()).collect())
}

/// Each with whether its tensors lie in the host's memory.
pub type Processors = Vec<(Processor, bool)>;

/// At least one. GPUs share the rank's threads, for what they lack. Collective.
pub fn for_networks(flags: &DeviceFlags, rank: &RankContext) -> Result<Processors> {
    let gpus = chooser(rank).open(flags.choice()).map_err(name_the_flag)?;
    let (threads, isa, mut options) = (rank.threads()?, Isa::from_env()?, CpuOptions::default());
    if gpus.is_empty() {
        (options.algorithm, options.saves_memory) =
            (flags.algorithm(), rank.comm.host_ranks().len() > 1);
        return Ok(vec![(
            Processor::new(Cpu::new(start_pool(threads)?, isa).with_options(options), None),
            true,
        )]);
    }
    let threads = NonZeroUsize::new(threads.get() / gpus.len()).unwrap_or(NonZeroUsize::MIN);
    let processor = |gpu: Opened| {
        let (cpu, uses_host_memory) = (Cpu::new(start_pool(threads)?, isa), gpu.uses_host_memory());
        Ok((Processor::new(cpu, Some(gpu.into_device()?)), uses_host_memory))
    };
    gpus.into_iter().map(processor).collect()
}

/// Says once for each host which `operations` a `device` leaves to the CPU.
pub fn note_lack(device: &str, operations: &[&str], rank: &RankContext) {
    if !operations.is_empty() && rank.comm.host_ranks()[0] == rank.comm.rank() {
        rank.note(format_args!(
            "note: {device} lacks these operations, which run on the CPU: {}",
            operations.join(", ")
        ));
    }
}

/// None, unless a `backend` is given. Collective, whichever each rank was given.
pub fn for_language_models(
    backend: Option<Kind>,
    rank: &RankContext,
) -> Result<Vec<Arc<dyn Accelerator>>> {
    // Looking for GPUs starts their drivers, which is not worth it for a note that nobody reads.
    if backend.is_none()
        && rank.comm.host_ranks()[0] == rank.comm.rank()
        && !rank.flags.quiet
        && let Some(gpu) = Chooser::new(rank.comm, drop).real_gpus().first()
    {
        let (own, backend) = (rank.comm.rank(), gpu.backend());
        rank.note(format_args!(
            "note: {own} runs on its CPU; --backend {backend} would use {}",
            gpu.name()
        ));
    }
    chooser(rank).open_accelerators(backend.unwrap_or(Kind::Cpu)).map_err(name_the_flag)
}

/// Collective.
pub fn cpu(algorithm: Option<Algorithm>, rank: &RankContext) -> Result<Cpu> {
    let cpu = Cpu::new(rank.pool()?, Isa::from_env()?);
    Ok(match algorithm {
        Some(algorithm) => cpu.with_algorithm(algorithm),
        None => cpu,
    })
}

/// The tiles that `--tile` has `named`, each of which `device` takes.
pub fn tiles_named(device: &mut Opened, named: &[String]) -> Result<Vec<String>> {
    ensure!(named.is_empty() || !matches!(device, Opened::Cpu(_)), TILE_NEEDS_GPU);
    let expand = |name: &String| if name == "all" { device.tiles() } else { vec![name.clone()] };
    let tiles = Vec::from_iter(named.iter().flat_map(expand));
    tiles.iter().try_for_each(|tile| device.force_tile(tile)).context("--tile")?;
    Ok(tiles)
}

pub fn name_the_flag(error: Error) -> anyhow::Error {
    match error {
        Error::Algorithm => {
            anyhow!("--algorithm is for --backend cpu; vulkan takes direct and winograd")
        }
        Error::Precision => anyhow!("--precision tf32 is for --backend cuda alone"),
        Error::Unavailable { kind: Kind::Cuda, cause } => anyhow!("--backend cuda: {cause}"),
        Error::Unavailable { kind: Kind::Vulkan, cause } => anyhow!("--backend vulkan: {cause}"),
        error => error.into(),
    }
}
