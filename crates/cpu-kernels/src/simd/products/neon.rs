//! NEON, with or without the extensions for dot products and for matrices of bytes.

use std::arch::aarch64::*;
use std::arch::asm;

use half::f16;

use super::{Column, Products, lanes};
use crate::simd::{DOTPROD, I8MM, LANES, Neon, intrinsics};

// The intrinsics for these instructions are not stable.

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

/// With that `LANE` of `b` for all lanes of `a`.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot_lane<const LANE: usize>(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only its operands.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sum, in(vreg) a, in(vreg) b, const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Each half of `a` times each half of `b`.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only its operands.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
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

/// One load serves four quads.
///
/// # Safety
///
/// The processor has `dotprod`.
#[inline(always)]
unsafe fn by_lanes(weights: &[int8x16_t], inputs: &[[i8; 4]]) -> int32x4_t {
    // SAFETY: the caller vouches for the instructions, and each load reads four quads.
    unsafe {
        let mut sum = vdupq_n_s32(0);
        for (&[a, b, c, d], quads) in weights.as_chunks().0.iter().zip(inputs.as_chunks::<4>().0) {
            let quads = vld1q_s8(quads.as_ptr().cast());
            sum = sdot_lane::<1>(sdot_lane::<0>(sum, a, quads), b, quads);
            sum = sdot_lane::<3>(sdot_lane::<2>(sum, c, quads), d, quads);
        }
        sum
    }
}

/// Two rows by two outputs by two quads, in each instruction.
///
/// # Safety
///
/// The processor has `i8mm`.
#[inline(always)]
unsafe fn by_matrices(weights: &[int8x16_t], [upper, lower]: [&[[i8; 4]]; 2]) -> [int32x4_t; 2] {
    let inputs = upper.as_chunks::<2>().0.iter().zip(lower.as_chunks::<2>().0);
    // SAFETY: the caller vouches for the instructions, and each load reads two quads.
    unsafe {
        // Both rows' sums for the first two outputs, and for the last two.
        let (mut low, mut high) = (vdupq_n_s32(0), vdupq_n_s32(0));
        for (&[a, b], (upper, lower)) in weights.as_chunks().0.iter().zip(inputs) {
            let rows = vcombine_s8(vld1_s8(upper.as_ptr().cast()), vld1_s8(lower.as_ptr().cast()));
            // The compiler zips the weights once, for all pairs of rows.
            let (a, b) = (vreinterpretq_s32_s8(a), vreinterpretq_s32_s8(b));
            low = smmla(low, rows, vreinterpretq_s8_s32(vzip1q_s32(a, b)));
            high = smmla(high, rows, vreinterpretq_s8_s32(vzip2q_s32(a, b)));
        }
        let (low, high) = (vreinterpretq_s64_s32(low), vreinterpretq_s64_s32(high));
        [vreinterpretq_s32_s64(vzip1q_s64(low, high)), vreinterpretq_s32_s64(vzip2q_s64(low, high))]
    }
}

impl<const EXTENSION: u8> Products for Neon<EXTENSION> {
    type Dots = int32x4_t;
    type Quads = int8x16_t;

    const PAIRS_ROWS: bool = EXTENSION >= DOTPROD;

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
            if EXTENSION >= DOTPROD {
                return sdot(sum, weights, inputs);
            }
            let low = vmull_s8(vget_low_s8(weights), vget_low_s8(inputs));
            vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(weights, inputs)))
        }
        fn paired_dots(weights: &[int8x16_t], inputs: [&[[i8; 4]]; 2]) -> [int32x4_t; 2] {
            assert!(Self::PAIRS_ROWS);
            // Rearranging its sums costs what `smmla` saves on half a slab.
            match EXTENSION >= I8MM && weights.len() > 4 {
                true => by_matrices(weights, inputs),
                false => [by_lanes(weights, inputs[0]), by_lanes(weights, inputs[1])],
            }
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
