//! From the flags that choose devices to a rank's open ones.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use backends::graph::Accelerator;
use backends::{Chooser, Error, Kind, Notice, Opened};
use conv::{Algorithm, Cpu};
use cpu_kernels::Isa;

use crate::cli::DeviceFlags;
use crate::launch::RankContext;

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
