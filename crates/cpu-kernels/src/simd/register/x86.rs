//! The 8 lanes of AVX2, and the 16 of AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Registers, SIDE, TOTALS, Totals};
use crate::simd::floats::{Floats, by_intrinsics};
use crate::simd::{Avx2, Avx512, intrinsics};

/// The methods that differ between the two in their kind of register alone.
macro_rules! shared_memory {
    ($feature:literal, $class:ident, $register:ty) => {
        #[inline(always)]
        unsafe fn load_shared(self, row: *mut f32, offset: usize) -> $register {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn load(row: *mut f32, offset: usize) -> $register {
                let value;
                // SAFETY: the caller vouches for the memory.
                unsafe {
                    asm!(
                        "vmovups {}, [{} + {}]", out($class) value, in(reg) row, in(reg) offset,
                        options(readonly, nostack, preserves_flags),
                    );
                }
                value
            }
            // SAFETY: `self` proves the feature, and the caller vouches for the memory.
            unsafe { load(row, offset) }
        }

        #[inline(always)]
        unsafe fn store_shared(self, row: *mut f32, offset: usize, value: $register) {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn store(row: *mut f32, offset: usize, value: $register) {
                // SAFETY: the caller vouches for the memory.
                unsafe {
                    asm!(
                        "vmovups [{} + {}], {}", in(reg) row, in(reg) offset, in($class) value,
                        options(nostack, preserves_flags),
                    );
                }
            }
            // SAFETY: `self` proves the feature, and the caller vouches for the memory.
            unsafe { store(row, offset, value) }
        }

        #[inline(always)]
        fn prefetch_to_write(self, row: *mut f32, offset: usize) {
            // SAFETY: a prefetch never faults, and processors without this one skip it.
            unsafe {
                asm!(
                    "prefetchw [{} + {}]", in(reg) row, in(reg) offset,
                    options(readonly, nostack, preserves_flags),
                );
            }
        }
    };
}

#[inline]
#[target_feature(enable = "avx2")]
fn totals([a, b, c, d, e, f]: [__m256; TOTALS]) -> Totals {
    // Two shuffles and an addition, because `vhaddps` is slower on most processors.
    let add_pairs =
        |x, y| _mm256_add_ps(_mm256_shuffle_ps::<0x88>(x, y), _mm256_shuffle_ps::<0xdd>(x, y));
    let first = add_pairs(add_pairs(a, b), add_pairs(c, d));
    let last = add_pairs(add_pairs(e, f), add_pairs(e, f));
    let crossed = _mm256_permute2f128_ps::<0x21>(first, last);
    // SAFETY: both types are eight floats.
    unsafe { std::mem::transmute(_mm256_add_ps(crossed, _mm256_blend_ps::<0xf0>(first, last))) }
}

#[inline]
#[target_feature(enable = "avx512f,avx512dq")]
fn add_halves(register: __m512) -> __m256 {
    _mm256_add_ps(_mm512_castps512_ps256(register), _mm512_extractf32x8_ps::<1>(register))
}

/// The loads do the step that crosses the registers' halves, which leaves 16 shuffles of 24.
///
/// # Safety
///
/// The processor has AVX2.
#[inline(always)]
unsafe fn transpose(rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] {
    // SAFETY: the caller vouches for the instructions, and each load reads half of a row.
    unsafe {
        let mut columns = [_mm256_setzero_ps(); SIDE];
        for left in [0, 4] {
            let a = _mm256_loadu2_m128(rows[4].as_ptr().add(left), rows[0].as_ptr().add(left));
            let b = _mm256_loadu2_m128(rows[5].as_ptr().add(left), rows[1].as_ptr().add(left));
            let c = _mm256_loadu2_m128(rows[6].as_ptr().add(left), rows[2].as_ptr().add(left));
            let d = _mm256_loadu2_m128(rows[7].as_ptr().add(left), rows[3].as_ptr().add(left));
            let (low_ab, low_cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let (high_ab, high_cd) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            columns[left] = _mm256_shuffle_ps::<0x44>(low_ab, low_cd);
            columns[left + 1] = _mm256_shuffle_ps::<0xee>(low_ab, low_cd);
            columns[left + 2] = _mm256_shuffle_ps::<0x44>(high_ab, high_cd);
            columns[left + 3] = _mm256_shuffle_ps::<0xee>(high_ab, high_cd);
        }
        std::mem::transmute(columns)
    }
}

impl<const VNNI: bool> Floats<Avx2<VNNI>> for __m256 {
    by_intrinsics! {
        Avx2<VNNI>;
        splat(value: f32) { _mm256_set1_ps(value) }
        add(a: Self, b: Self) { _mm256_add_ps(a, b) }
        sub(a: Self, b: Self) { _mm256_sub_ps(a, b) }
        mul(a: Self, b: Self) { _mm256_mul_ps(a, b) }
        div(a: Self, b: Self) { _mm256_div_ps(a, b) }
        mul_add(a: Self, b: Self, c: Self) { _mm256_fmadd_ps(a, b, c) }
        max(a: Self, b: Self) { _mm256_max_ps(a, b) }
        min(a: Self, b: Self) { _mm256_min_ps(a, b) }
        shift_into_exponent(a: Self) {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)))
        }
    }
}

impl<const VNNI: bool> Floats<Avx512<VNNI>> for __m512 {
    by_intrinsics! {
        Avx512<VNNI>;
        splat(value: f32) { _mm512_set1_ps(value) }
        add(a: Self, b: Self) { _mm512_add_ps(a, b) }
        sub(a: Self, b: Self) { _mm512_sub_ps(a, b) }
        mul(a: Self, b: Self) { _mm512_mul_ps(a, b) }
        div(a: Self, b: Self) { _mm512_div_ps(a, b) }
        mul_add(a: Self, b: Self, c: Self) { _mm512_fmadd_ps(a, b, c) }
        max(a: Self, b: Self) { _mm512_max_ps(a, b) }
        min(a: Self, b: Self) { _mm512_min_ps(a, b) }
        shift_into_exponent(a: Self) {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        }
    }
}

impl<const VNNI: bool> Registers for Avx2<VNNI> {
    type Register = __m256;

    intrinsics! {
        fn totals(registers: [__m256; TOTALS]) -> Totals { totals(registers) }
        fn transpose(rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] { transpose(rows) }
    }
    shared_memory!("avx2", ymm_reg, __m256);
}

impl<const VNNI: bool> Registers for Avx512<VNNI> {
    type Register = __m512;

    intrinsics! {
        fn totals(registers: [__m512; TOTALS]) -> Totals {
            let mut halved = [_mm256_setzero_ps(); TOTALS];
            for (halved, register) in halved.iter_mut().zip(registers) {
                *halved = add_halves(register);
            }
            totals(halved)
        }
        fn transpose(rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] { transpose(rows) }
    }
    shared_memory!("avx512f", zmm_reg, __m512);
}
