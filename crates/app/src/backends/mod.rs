//! Chooses and opens the devices that a rank convolves on.

mod gpu;
mod visibility;

use anyhow::{Context, Result, bail, ensure};
use conv::{Algorithm, AnyBackend, Cpu};
use conv_cuda::{CudaBackend, Precision};
use conv_dist::Device;
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::DeviceKind;
use cpu_kernels::Isa;

pub use self::gpu::Gpu;
use crate::cli::{BackendChoice, DeviceFlags};
use crate::launch::RankContext;

pub enum Opened {
    Cpu(Cpu),
    Cuda(Box<CudaBackend>),
    Vulkan(Box<VulkanBackend>),
}

impl Opened {
    pub fn into_backend(self) -> AnyBackend {
        match self {
            Self::Cpu(backend) => conv::erase(backend),
            Self::Cuda(backend) => conv::erase(*backend),
            Self::Vulkan(backend) => conv::erase(*backend),
        }
    }

    /// Whether its tensors lie in the host's memory.
    pub fn uses_host_memory(&self) -> bool {
        match self {
            Self::Cpu(_) => true,
            Self::Cuda(_) => false,
            Self::Vulkan(backend) => backend.adapter().kind() != DeviceKind::Discrete,
        }
    }

    pub fn tiles(&self) -> Vec<String> {
        match self {
            Self::Cpu(_) => Vec::new(),
            Self::Cuda(backend) => backend.tiles(),
            Self::Vulkan(backend) => backend.tiles(),
        }
    }

    /// The tiles that `--tile` has `named`, each of which this device takes.
    pub fn tiles_named(&mut self, named: &[String]) -> Result<Vec<String>> {
        let is_gpu = !matches!(self, Self::Cpu(_));
        ensure!(is_gpu || named.is_empty(), "--tile is for --backend cuda and vulkan");
        let expand = |name: &String| if name == "all" { self.tiles() } else { vec![name.clone()] };
        let tiles = Vec::from_iter(named.iter().flat_map(expand));
        tiles.iter().try_for_each(|tile| self.force_tile(tile)).context("--tile")?;
        Ok(tiles)
    }

    pub fn force_tile(&mut self, name: &str) -> Result<()> {
        match self {
            Self::Cpu(_) => bail!("the CPU has no tile {name}"),
            Self::Cuda(backend) => Ok(backend.force_tile(name)?),
            Self::Vulkan(backend) => Ok(backend.force_tile(name)?),
        }
    }
}

/// Collective.
pub fn devices(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Device>> {
    Ok(open(flags, rank)?.into_iter().map(|opened| opened.into_backend().into()).collect())
}

/// At least one. Collective, whichever backend each rank was given.
pub fn open(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Opened>> {
    let gpus = choose(flags, rank)?;
    let opened = gpus.iter().map(|gpu| gpu.open(flags.precision(), flags.algorithm()));
    match opened.collect::<Result<Vec<_>>>() {
        Ok(opened) if opened.is_empty() => {}
        // The other ranks of the host may still be dividing its cores.
        Ok(opened) => return Ok(rank.comm.core_share().map(|_| opened)?),
        Err(error) if flags.backend == BackendChoice::Auto => pass_over(&error, rank),
        Err(error) => return Err(error),
    }
    Ok(vec![Opened::Cpu(cpu(flags.algorithm(), rank)?)])
}

/// This rank's GPUs. With none, it is to use its CPU. Collective.
pub fn choose(flags: &DeviceFlags, rank: &RankContext) -> Result<Vec<Gpu>> {
    use BackendChoice::{Auto, Cpu, Cuda, Vulkan};
    let (algorithm, precision) = (flags.algorithm(), flags.precision());
    let backend = if flags.backend == Auto && algorithm.is_some() { Cpu } else { flags.backend };
    match (algorithm, backend) {
        (None, _) | (_, Cpu) | (Some(Algorithm::Direct | Algorithm::Winograd), Vulkan) => {}
        _ => bail!("--algorithm is for --backend cpu; vulkan takes direct and winograd"),
    }
    ensure!(
        precision == Precision::F32 || matches!(backend, Auto | Cuda),
        "--precision tf32 is for --backend cuda alone"
    );
    let eligible = match backend {
        Auto => any_real_gpus(precision, rank),
        Cpu => Vec::new(),
        Cuda => Gpu::of_cuda().context("--backend cuda")?,
        Vulkan => eligible(Gpu::of_vulkan().context("--backend vulkan")?, rank),
    };
    let share = share(&eligible, rank)?;
    Ok(share.into_iter().map(|place| eligible[place].clone()).collect())
}

/// Collective.
pub fn cpu(algorithm: Option<Algorithm>, rank: &RankContext) -> Result<Cpu> {
    let cpu = Cpu::new(rank.pool()?, Isa::from_env()?);
    Ok(match algorithm {
        Some(algorithm) => cpu.with_algorithm(algorithm),
        None => cpu,
    })
}

/// This rank's places among the `eligible`. Collective.
pub fn share(eligible: &[Gpu], rank: &RankContext) -> Result<Vec<usize>> {
    Ok(rank.comm.device_share(&Vec::from_iter(eligible.iter().map(Gpu::uuid)))?)
}

/// Those of one backend's GPUs that a rank may use which has asked for that backend.
pub fn eligible(all: Vec<Gpu>, rank: &RankContext) -> Vec<Gpu> {
    let (visible, hidden_by) = visibility::visible(&all);
    match hidden_by {
        Some(variable) if visible.iter().all(Gpu::is_software) => {
            let name = rank.comm.rank();
            rank.warn(format_args!(
                "{variable} hides the GPUs of {name}, but --backend vulkan takes them"
            ));
            most_capable(all)
        }
        _ => most_capable(visible),
    }
}

/// A software device is far slower than the CPU backend, so it does not count. Having no GPU is not
/// worth a note, but having one that cannot be used is.
fn any_real_gpus(precision: Precision, rank: &RankContext) -> Vec<Gpu> {
    let mut cuda = conv_cuda::Gpu::all().unwrap_or_else(|error| {
        if !matches!(error, conv_cuda::Error::NoDriver | conv_cuda::Error::NoGpu) {
            pass_over(&error, rank);
        }
        Vec::new()
    });
    cuda.retain(|gpu| gpu.supports(precision).inspect_err(|error| pass_over(error, rank)).is_ok());
    if !cuda.is_empty() {
        return cuda.into_iter().map(Gpu::Cuda).collect();
    }
    let (mut visible, hidden_by) = visibility::visible(&Gpu::of_vulkan().unwrap_or_default());
    visible.retain(|gpu| !gpu.is_software());
    if let Some(variable) = hidden_by.filter(|_| visible.is_empty()) {
        pass_over(&format_args!("{variable} may be meant to hide it"), rank);
    }
    most_capable(visible)
}

/// Each device gets as many filters as the others, so a weaker kind would hold them up.
fn most_capable(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    let best = gpus.first().map(Gpu::kind);
    gpus.retain(|gpu| Some(gpu.kind()) == best);
    gpus
}

fn pass_over(reason: &dyn std::fmt::Display, rank: &RankContext) {
    rank.note(format_args!("note: {} passes over a GPU: {reason:#}", rank.comm.rank()));
}
