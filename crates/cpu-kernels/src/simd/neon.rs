//! NEON, with or without its extensions for bytes: four registers for each vector.
#![expect(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Kernel, LANES, Simd, intrinsics};

// Each extension comes with those before it.
pub(crate) const PLAIN: u8 = 0;
pub(crate) const DOTPROD: u8 = 1;
pub(crate) const I8MM: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Neon<const EXTENSION: u8>(());

type Vector = [float32x4_t; 4];

/// Evaluates an expression for each of a vector's registers.
macro_rules! each {
    ($index:ident => $register:expr) => {
        each!($index => $register; 0 1 2 3)
    };
    ($index:ident => $register:expr; $($value:literal)*) => {
        [$({ let $index = $value; $register }),*]
    };
}

impl<const EXTENSION: u8> Neon<EXTENSION> {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon")
            && (EXTENSION < DOTPROD || is_aarch64_feature_detected!("dotprod"))
            && (EXTENSION < I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }

    pub(crate) fn plain(self) -> Neon<PLAIN> {
        Neon(())
    }

    #[inline(never)]
    #[target_feature(enable = "neon")]
    fn enter_plain(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    #[inline(never)]
    #[target_feature(enable = "neon,dotprod")]
    fn enter_dotprod(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    #[inline(never)]
    #[target_feature(enable = "neon,dotprod,i8mm")]
    fn enter_i8mm(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

impl<const EXTENSION: u8> Simd for Neon<EXTENSION> {
    type F32 = Vector;

    const REGISTERS: usize = 8;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe {
            if const { EXTENSION == I8MM } {
                self.enter_i8mm(kernel)
            } else if const { EXTENSION == DOTPROD } {
                self.enter_dotprod(kernel)
            } else {
                self.enter_plain(kernel)
            }
        }
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> Vector {
            each!(i => vld1q_f32(values.as_ptr().add(4 * i)))
        }
        fn to_array(vector: Vector) -> [f32; LANES] { std::mem::transmute(vector) }

        fn prefetch_to_l1(address: *const u8) {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack));
        }
        fn prefetch_to_l2(address: *const u8) {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack));
        }
    }
}
