//! Finds the processor's instruction sets, and runs kernels on one of them.

use std::fmt;
use std::str::FromStr;

#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
#[cfg(target_arch = "aarch64")]
use crate::simd::{DOTPROD, I8MM, Neon, PLAIN};
use crate::simd::{Kernel, Portable, Simd};

const VARIABLE: &str = "CONVOY_ISA";

/// An instruction set that this processor is known to have.
///
/// The names are `scalar`, `avx2`, `avx-vnni`, `avx512`, `avx512-vnni`, `neon`, `neon-dotprod` and `neon-i8mm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<PLAIN>),
    #[cfg(target_arch = "aarch64")]
    NeonDotProd(Neon<DOTPROD>),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(Neon<I8MM>),
}

/// A name that is no instruction set of this processor.
#[derive(Debug, thiserror::Error)]
#[error("{asked} is not an instruction set of this processor, which has {}", names())]
pub struct IsaError {
    asked: String,
}

fn names() -> String {
    Vec::from_iter(Isa::available().map(Isa::name)).join(", ")
}

impl Isa {
    /// All that this processor has, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            Some(Level::Scalar),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Level::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Level::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Level::Neon),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Level::NeonDotProd),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Level::NeonI8mm),
        ]
        .into_iter()
        .flatten()
        .map(Self)
    }

    /// The one named by the environment variable `CONVOY_ISA`, or else the fastest.
    pub fn from_env() -> Result<Self, IsaError> {
        match std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
            None => Ok(Self::available().last().unwrap_or(Self(Level::Scalar))),
            Some(name) => (name.to_string_lossy().parse())
                .map_err(|_| IsaError { asked: format!("{VARIABLE}={}", name.display()) }),
        }
    }

    /// The name that `CONVOY_ISA` takes.
    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni(_) => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni(_) => "avx512-vnni",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
            #[cfg(target_arch = "aarch64")]
            Level::NeonDotProd(_) => "neon-dotprod",
            #[cfg(target_arch = "aarch64")]
            Level::NeonI8mm(_) => "neon-i8mm",
        }
    }

    /// How many floats one vector instruction takes.
    pub fn register_width(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) | Level::AvxVnni(_) => 8,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) | Level::Avx512Vnni(_) => 16,
            _ => 4,
        }
    }

    /// Runs plain loops, compiled for this instruction set. The closure and all that it calls must be
    /// `#[inline(always)]`.
    pub fn vectorised(self, loops: impl FnOnce()) {
        struct Loops<F>(F);

        impl<F: FnOnce()> Kernel for Loops<F> {
            #[inline(always)]
            fn run<S: Simd>(self, _: S) {
                self.0();
            }
        }
        self.run(Loops(loops));
    }

    pub(crate) fn run(self, kernel: impl Kernel) {
        match self.0 {
            Level::Scalar => Portable.enter(kernel),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(simd) => simd.enter(kernel),
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni(simd) => enter_either(simd, simd.plain(), kernel),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(simd) => simd.enter(kernel),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni(simd) => enter_either(simd, simd.plain(), kernel),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(simd) => simd.enter(kernel),
            #[cfg(target_arch = "aarch64")]
            Level::NeonDotProd(simd) => enter_either(simd, simd.plain(), kernel),
            #[cfg(target_arch = "aarch64")]
            Level::NeonI8mm(simd) => enter_either(simd, simd.plain(), kernel),
        }
    }
}

/// An extension for bytes changes no other kernel, and so those are compiled only without it.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn enter_either<K: Kernel>(extended: impl Simd, plain: impl Simd, kernel: K) {
    if const { K::MULTIPLIES_BYTES } { extended.enter(kernel) } else { plain.enter(kernel) }
}

impl FromStr for Isa {
    type Err = IsaError;

    fn from_str(name: &str) -> Result<Self, IsaError> {
        let found = Self::available().find(|isa| isa.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| IsaError { asked: name.to_owned() })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
