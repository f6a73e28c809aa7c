//! Which GPUs a rank should use.

use std::fmt::Display;
use std::sync::Arc;

use comm::Comm;
use conv::Algorithm;
use conv_cuda::Precision;
use graph::Accelerator;

use crate::{Error, Gpu, Opened, visibility};

/// A kind of device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// CUDA's GPUs, or else Vulkan's real ones, or else the CPU.
    #[default]
    Auto,
    /// No GPU.
    Cpu,
    /// NVIDIA's GPUs.
    Cuda,
    /// Any that have a Vulkan driver, or else a software device.
    Vulkan,
}

/// What a rank asks for.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Choice {
    /// By default [`Kind::Auto`].
    pub kind: Kind,
    /// For the CPU, or direct or Winograd for Vulkan. By default each layer gets the fastest.
    pub algorithm: Option<Algorithm>,
    /// For CUDA.
    pub precision: Precision,
}

/// What a user should hear of, though the job goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// [`Kind::Auto`] leaves out a GPU, for this reason.
    PassedOver(String),
    /// This environment variable hides all real GPUs, but [`Kind::Vulkan`] takes them.
    TakesHidden(&'static str),
}

/// One rank's part in dividing its host's GPUs.
pub struct Chooser<'a, Notify> {
    comm: &'a Comm,
    notify: Notify,
}

impl<'a, Notify: Fn(Notice)> Chooser<'a, Notify> {
    /// Looks for nothing yet.
    pub fn new(comm: &'a Comm, notify: Notify) -> Self {
        Self { comm, notify }
    }

    /// This rank's GPUs, opened. With none, it is to use its CPU. Collective, whatever each rank has
    /// chosen.
    pub fn open(&self, choice: Choice) -> Result<Vec<Opened>, Error> {
        self.open_with(choice, |gpu| gpu.open(choice.precision, choice.algorithm))
    }

    /// Likewise, for language models. Collective.
    pub fn open_accelerators(&self, kind: Kind) -> Result<Vec<Arc<dyn Accelerator>>, Error> {
        self.open_with(Choice { kind, ..Choice::default() }, Gpu::open_accelerator)
    }

    /// Like [`Chooser::open`], but only lists them. Collective.
    pub fn choose(&self, Choice { kind, algorithm, precision }: Choice) -> Result<Vec<Gpu>, Error> {
        use Kind::{Auto, Cpu, Cuda, Vulkan};
        let kind = if kind == Auto && algorithm.is_some() { Cpu } else { kind };
        match (algorithm, kind) {
            (None, _) | (_, Cpu) | (Some(Algorithm::Direct | Algorithm::Winograd), Vulkan) => {}
            _ => return Err(Error::Algorithm),
        }
        let unavailable = |cause: Error| Error::Unavailable { kind, cause: cause.into() };
        let eligible = match kind {
            Cpu | Vulkan if precision != Precision::F32 => return Err(Error::Precision),
            Auto => self.any_real_gpus(precision),
            Cpu => Vec::new(),
            Cuda => Gpu::of_cuda().map_err(unavailable)?,
            Vulkan => self.eligible(Gpu::of_vulkan().map_err(unavailable)?),
        };
        Ok(self.share(&eligible)?.into_iter().map(|index| eligible[index].clone()).collect())
    }

    /// Those of one backend's GPUs that a rank may use which has asked for that backend.
    pub fn eligible(&self, all: Vec<Gpu>) -> Vec<Gpu> {
        match visibility::visible(&all) {
            (visible, Some(variable)) if visible.iter().all(Gpu::is_software) => {
                (self.notify)(Notice::TakesHidden(variable));
                most_capable(all)
            }
            (visible, _) => most_capable(visible),
        }
    }

    /// All of its host's that [`Kind::Auto`] would choose among.
    pub fn real_gpus(&self) -> Vec<Gpu> {
        self.any_real_gpus(Precision::F32)
    }

    /// The indices of this rank's GPUs among the `eligible`. Collective.
    pub fn share(&self, eligible: &[Gpu]) -> Result<Vec<usize>, Error> {
        Ok(self.comm.device_share(&Vec::from_iter(eligible.iter().map(Gpu::uuid)))?)
    }

    fn open_with<T>(
        &self,
        choice: Choice,
        open: impl Fn(&Gpu) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        match self.choose(choice)?.iter().map(open).collect() {
            Err(error) if choice.kind == Kind::Auto => {
                self.pass_over(error);
                Ok(Vec::new())
            }
            outcome => outcome,
        }
    }

    /// A software device is far slower than the CPU backend, so it does not count. Having no GPU is
    /// not worth a notice, but having one that cannot be used is.
    fn any_real_gpus(&self, precision: Precision) -> Vec<Gpu> {
        let mut cuda = conv_cuda::Gpu::all().unwrap_or_else(|error| {
            if !matches!(error, conv_cuda::Error::NoDriver | conv_cuda::Error::NoGpu) {
                self.pass_over(error);
            }
            Vec::new()
        });
        cuda.retain(|gpu| gpu.supports(precision).map_err(|error| self.pass_over(error)).is_ok());
        if !cuda.is_empty() {
            return cuda.into_iter().map(Gpu::Cuda).collect();
        }
        let (mut visible, hidden_by) = visibility::visible(&Gpu::of_vulkan().unwrap_or_default());
        visible.retain(|gpu| !gpu.is_software());
        if let Some(variable) = hidden_by.filter(|_| visible.is_empty()) {
            self.pass_over(format_args!("{variable} may be meant to hide it"));
        }
        most_capable(visible)
    }

    fn pass_over(&self, reason: impl Display) {
        (self.notify)(Notice::PassedOver(reason.to_string()));
    }
}

/// Each device gets as many filters as the others, so a weaker kind would hold them up.
fn most_capable(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    let best = gpus.first().map(Gpu::kind);
    gpus.retain(|gpu| Some(gpu.kind()) == best);
    gpus
}
