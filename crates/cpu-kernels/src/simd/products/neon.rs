//! NEON, with or without the dot-product extension.

use std::arch::aarch64::*;
use std::arch::asm;

use half::f16;

use super::{Column, Products, lanes};
use crate::simd::{LANES, Neon, intrinsics};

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

impl<const DOTPROD: bool> Products for Neon<DOTPROD> {
    type Dots = int32x4_t;
    type Quads = int8x16_t;

    intrinsics! {
        fn load_f16(values: &Column<f16>, at: usize) -> float32x4_t {
            fcvtl(vld1_u16(lanes::<Self, _, _>(values, at)))
        }
        fn load_i8(values: &Column<i8>, at: usize) -> float32x4_t {
            let bytes = vdup_n_s32(lanes::<Self, _, i32>(values, at).read_unaligned());
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(bytes)))))
        }
        fn load_bf16(pairs: &[u32; LANES], at: usize) -> float32x4_t {
            let pairs = vld1q_u32(lanes::<Self, _, _>(pairs, at));
            vreinterpretq_f32_u32(match at {
                ..4 => vshlq_n_u32::<16>(pairs),
                _ => vandq_u32(pairs, vdupq_n_u32(0xffff_0000)),
            })
        }

        // `sdot` multiplies signed bytes, so the loads take the 128 off, and no offset is needed.
        fn load_quads(weights: &Column<[u8; 4]>, at: usize) -> int8x16_t {
            vreinterpretq_s8_u8(veorq_u8(vld1q_u8(lanes::<Self, _, _>(weights, at)), vdupq_n_u8(128)))
        }
        fn start_dots(_offset: i32) -> int32x4_t { vdupq_n_s32(0) }
        fn dot(sum: int32x4_t, weights: int8x16_t, inputs: &[i8; 4]) -> int32x4_t {
            let inputs = vreinterpretq_s8_s32(vdupq_n_s32(bytemuck::cast(*inputs)));
            if DOTPROD {
                return sdot(sum, weights, inputs);
            }
            let low = vmull_s8(vget_low_s8(weights), vget_low_s8(inputs));
            vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(weights, inputs)))
        }
        fn to_f32(sum: int32x4_t) -> float32x4_t { vcvtq_f32_s32(sum) }

        fn load_bits(bytes: &Column<[u8; 4]>, at: usize, right: u32, mask: u8) -> int8x16_t {
            let bytes = vld1q_u8(lanes::<Self, _, _>(bytes, at));
            let shifted = vshlq_u8(bytes, vdupq_n_s8(-(right as i8)));
            vreinterpretq_s8_u8(vandq_u8(shifted, vdupq_n_u8(mask)))
        }
        fn or(a: int8x16_t, b: int8x16_t) -> int8x16_t { vorrq_s8(a, b) }
        fn look_up(weights: &[u8; 16], codes: int8x16_t) -> int8x16_t {
            let weights = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(weights.as_ptr()), vdupq_n_u8(128)));
            vqtbl1q_s8(weights, vreinterpretq_u8_s8(codes))
        }
    }
}
