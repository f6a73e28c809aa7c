//! The 4 lanes of NEON.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Registers, SIDE, TOTALS, Totals};
use crate::simd::floats::{Floats, by_intrinsics};
use crate::simd::{Neon, intrinsics};

impl<const EXTENSION: u8> Floats<Neon<EXTENSION>> for float32x4_t {
    by_intrinsics! {
        Neon<EXTENSION>;
        splat(value: f32) { vdupq_n_f32(value) }
        add(a: Self, b: Self) { vaddq_f32(a, b) }
        sub(a: Self, b: Self) { vsubq_f32(a, b) }
        mul(a: Self, b: Self) { vmulq_f32(a, b) }
        div(a: Self, b: Self) { vdivq_f32(a, b) }
        mul_add(a: Self, b: Self, c: Self) { vfmaq_f32(c, a, b) }
        max(a: Self, b: Self) { vmaxq_f32(a, b) }
        min(a: Self, b: Self) { vminq_f32(a, b) }
        shift_into_exponent(a: Self) {
            vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)))
        }
    }
}

impl<const EXTENSION: u8> Registers for Neon<EXTENSION> {
    type Register = float32x4_t;

    intrinsics! {
        fn totals(registers: [float32x4_t; TOTALS]) -> Totals {
            let [a, b, c, d, e, f] = registers;
            let first = vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d));
            std::mem::transmute([first, vpaddq_f32(vpaddq_f32(e, f), vdupq_n_f32(0.0))])
        }
        fn transpose(rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] {
            let mut columns = [[0.0; SIDE]; SIDE];
            for (top, left) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
                let row = |at: usize| vld1q_f32(rows[top + at].as_ptr().add(left));
                let (even, odd) = (vzipq_f32(row(0), row(2)), vzipq_f32(row(1), row(3)));
                let (first, last) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                for (at, column) in [first.0, first.1, last.0, last.1].into_iter().enumerate() {
                    vst1q_f32(columns[left + at].as_mut_ptr().add(top), column);
                }
            }
            columns
        }
        fn prefetch_to_write(row: *mut f32, offset: usize) {
            asm!(
                "prfm pstl1keep, [{}, {}]", in(reg) row, in(reg) offset,
                options(readonly, nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn load_shared(self, row: *mut f32, offset: usize) -> float32x4_t {
        let value;
        // SAFETY: the caller vouches for the memory.
        unsafe {
            asm!(
                "ldr {:q}, [{}, {}]", out(vreg) value, in(reg) row, in(reg) offset,
                options(readonly, nostack, preserves_flags),
            );
        }
        value
    }

    #[inline(always)]
    unsafe fn store_shared(self, row: *mut f32, offset: usize, value: float32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            asm!(
                "str {:q}, [{}, {}]", in(vreg) value, in(reg) row, in(reg) offset,
                options(nostack, preserves_flags),
            );
        }
    }
}
