//! The 4 lanes of NEON.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Registers, SIDE, TOTALS, Totals};
use crate::simd::{Neon, intrinsics};

impl<const DOTPROD: bool> Registers for Neon<DOTPROD> {
    type Register = float32x4_t;

    intrinsics! {
        fn fill(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn plus(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn minus(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn times(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn times_plus(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
            vfmaq_f32(c, a, b)
        }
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
