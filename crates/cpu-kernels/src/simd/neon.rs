//! NEON, with or without the dot-product extension: four registers for each vector.
#![expect(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use half::f16;

use super::{Kernel, LANES, Simd, intrinsics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Neon<const DOTPROD: bool>(());

type Vector = [float32x4_t; 4];
type Ints = [int32x4_t; 4];
type Bytes = [int8x16_t; 4];

/// Evaluates an expression for each of a vector's registers.
macro_rules! each {
    ($index:ident => $register:expr) => {
        each!($index => $register; 0 1 2 3)
    };
    ($index:ident => $register:expr; $($value:literal)*) => {
        [$({ let $index = $value; $register }),*]
    };
}

impl<const DOTPROD: bool> Neon<DOTPROD> {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon")
            && (!DOTPROD || is_aarch64_feature_detected!("dotprod"));
        present.then_some(Self(()))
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
}

// The intrinsics for these two instructions are not stable.

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only its operands.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline]
#[target_feature(enable = "neon")]
fn fcvtl(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: the instruction touches only its operands.
    unsafe {
        asm!(
            "fcvtl {:v}.4s, {:v}.4h",
            lateout(vreg) floats, in(vreg) halves,
            options(pure, nomem, nostack),
        );
    }
    floats
}

impl<const DOTPROD: bool> Simd for Neon<DOTPROD> {
    type F32 = Vector;
    type I32 = Ints;
    type Quads = Bytes;

    const REGISTERS: usize = 8;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe { if DOTPROD { self.enter_dotprod(kernel) } else { self.enter_plain(kernel) } }
    }

    /// `sdot` multiplies signed bytes, so `load_quads` takes the 128 off instead.
    #[inline(always)]
    fn start_dots(self, _offset: i32) -> Ints {
        // SAFETY: `self` proves that the processor has NEON.
        [unsafe { vdupq_n_s32(0) }; 4]
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> Vector {
            each!(i => vld1q_f32(values.as_ptr().add(4 * i)))
        }
        fn load_f16(values: &[f16; LANES]) -> Vector {
            each!(i => fcvtl(vld1_u16(values.as_ptr().add(4 * i).cast())))
        }
        fn load_i8(values: &[i8; LANES]) -> Vector {
            let halves = [0, 8].map(|first| vmovl_s8(vld1_s8(values.as_ptr().add(first))));
            each!(i => vcvtq_f32_s32(match i % 2 {
                0 => vmovl_s16(vget_low_s16(halves[i / 2])),
                _ => vmovl_high_s16(halves[i / 2]),
            }))
        }
        fn load_bf16(pairs: &[u32; LANES], high: bool) -> Vector {
            let pairs = each!(i => vld1q_u32(pairs.as_ptr().add(4 * i)));
            each!(i => vreinterpretq_f32_u32(match high {
                true => vandq_u32(pairs[i], vdupq_n_u32(0xffff_0000)),
                false => vshlq_n_u32::<16>(pairs[i]),
            }))
        }
        fn to_array(vector: Vector) -> [f32; LANES] { std::mem::transmute(vector) }

        fn shift_into_exponent(vector: Vector) -> Vector {
            each!(i => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(vector[i]))))
        }

        fn load_quads(weights: &[[u8; 4]; LANES]) -> Bytes {
            let stored = each!(i => vld1q_u8(weights.as_ptr().add(4 * i).cast()));
            each!(i => vreinterpretq_s8_u8(veorq_u8(stored[i], vdupq_n_u8(128))))
        }
        fn dot(sum: Ints, weights: Bytes, inputs: &[i8; 4]) -> Ints {
            let inputs = vreinterpretq_s8_s32(vdupq_n_s32(bytemuck::cast(*inputs)));
            if DOTPROD {
                return each!(i => sdot(sum[i], weights[i], inputs));
            }
            each!(i => {
                let low = vmull_s8(vget_low_s8(weights[i]), vget_low_s8(inputs));
                vpadalq_s16(sum[i], vpaddq_s16(low, vmull_high_s8(weights[i], inputs)))
            })
        }
        fn to_f32(vector: Ints) -> Vector { each!(i => vcvtq_f32_s32(vector[i])) }

        fn load_bits(bytes: &[[u8; 4]; LANES], right: u32, mask: u8) -> Bytes {
            let bytes = each!(i => vld1q_u8(bytes.as_ptr().add(4 * i).cast()));
            let shifted = each!(i => vshlq_u8(bytes[i], vdupq_n_s8(-(right as i8))));
            each!(i => vreinterpretq_s8_u8(vandq_u8(shifted[i], vdupq_n_u8(mask))))
        }
        fn or(a: Bytes, b: Bytes) -> Bytes { each!(i => vorrq_s8(a[i], b[i])) }
        fn look_up(weights: &[u8; 16], codes: Bytes) -> Bytes {
            let weights = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(weights.as_ptr()), vdupq_n_u8(128)));
            each!(i => vqtbl1q_s8(weights, vreinterpretq_u8_s8(codes[i])))
        }

        fn prefetch_to_l1(address: *const u8) {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack));
        }
        fn prefetch_to_l2(address: *const u8) {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack));
        }
    }
}
