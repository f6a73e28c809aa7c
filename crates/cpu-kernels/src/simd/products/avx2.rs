//! AVX2, which without AVX-VNNI makes a dot product of bytes of two or three instructions.

use std::arch::asm;
use std::arch::x86_64::*;

use half::f16;

use super::{Column, Multiple, Products, lanes, scaled};
use crate::simd::{Avx2, LANES, intrinsics};

/// Defines functions of registers in assembly that claims to touch memory, so that it stays in order with
/// the loads. The compiler would regroup them, and run out of registers.
macro_rules! in_order {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($changed:ident),+; $($read:ident),*) -> $result:ident { $($line:literal)+ }
    )*) => {$(
        $(#[$doc])*
        #[inline]
        #[target_feature(enable = "avx2")]
        fn $name($(mut $changed: __m256i,)+ $($read: __m256i),*) -> __m256i {
            // SAFETY: the instructions touch only their operands.
            unsafe {
                asm!(
                    $($line,)+ $($changed = inout(ymm_reg) $changed,)+ $($read = in(ymm_reg) $read,)*
                    options(nostack, preserves_flags),
                );
            }
            _ = ($($changed,)+);
            $result
        }
    )*};
}

in_order! {
    /// Of 16 bits, for each pair. The bound on the inputs keeps it from saturating.
    fn pair_sums(inputs; weights) -> inputs {
        "vpmaddubsw {inputs}, {weights}, {inputs}"
    }
    fn add_pair_sums(sum, inputs; weights) -> sum {
        "vpmaddubsw {inputs}, {weights}, {inputs}"
        "vpaddw {sum}, {sum}, {inputs}"
    }
    fn add_quad_sums(sum, inputs; weights, ones) -> sum {
        "vpmaddubsw {inputs}, {weights}, {inputs}"
        "vpmaddwd {inputs}, {inputs}, {ones}"
        "vpaddd {sum}, {sum}, {inputs}"
    }
    fn unchanged(sum;) -> sum {
        "/* {sum} */"
    }
    fn widened_times(sum; factor) -> sum {
        "vpmaddwd {sum}, {sum}, {factor}"
    }
}

impl<const VNNI: bool> Products for Avx2<VNNI> {
    type Dots = __m256i;
    type Quads = __m256i;

    intrinsics! {
        fn load_f16(values: &Column<f16>, at: usize) -> __m256 {
            _mm256_cvtph_ps(_mm_loadu_si128(lanes::<Self, _, _>(values, at)))
        }
        fn load_i8(values: &Column<i8>, at: usize) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(lanes::<Self, _, _>(values, at))))
        }
        fn load_bf16(pairs: &[u32; LANES], at: usize) -> __m256 {
            let pairs = _mm256_loadu_si256(lanes::<Self, _, _>(pairs, at));
            _mm256_castsi256_ps(match at {
                ..2 => _mm256_slli_epi32::<16>(pairs),
                _ => _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16)),
            })
        }

        fn load_quads(weights: &Column<[u8; 4]>, at: usize) -> __m256i {
            _mm256_loadu_si256(lanes::<Self, _, _>(weights, at))
        }
        fn start_dots(offset: i32) -> __m256i { _mm256_set1_epi32(offset) }
        fn dot(sum: __m256i, weights: __m256i, inputs: &[i8; 4]) -> __m256i {
            let inputs = _mm256_set1_epi32(bytemuck::cast(*inputs));
            match VNNI {
                true => _mm256_dpbusd_avx_epi32(sum, weights, inputs),
                false => add_quad_sums(sum, inputs, weights, _mm256_set1_epi16(1)),
            }
        }
        fn settled_dots(sum: __m256i) -> __m256i { if VNNI { unchanged(sum) } else { sum } }
        fn to_f32(sum: __m256i) -> __m256 { _mm256_cvtepi32_ps(sum) }

        fn load_bits(bytes: &Column<[u8; 4]>, at: usize, right: u32, mask: u8) -> __m256i {
            let bytes = _mm256_loadu_si256(lanes::<Self, _, _>(bytes, at));
            let shifted = _mm256_srl_epi16(bytes, _mm_cvtsi32_si128(right as i32));
            _mm256_and_si256(shifted, _mm256_set1_epi8(mask.cast_signed()))
        }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn look_up(weights: &[u8; 16], codes: __m256i) -> __m256i {
            let weights = _mm256_broadcastsi128_si256(_mm_loadu_si128(weights.as_ptr().cast()));
            _mm256_shuffle_epi8(weights, codes)
        }
        fn narrow_dot(sum: Option<__m256i>, codes: __m256i, inputs: &[i8; 4]) -> __m256i {
            let inputs = _mm256_set1_epi32(bytemuck::cast(*inputs));
            match sum {
                _ if VNNI => _mm256_dpbusd_avx_epi32(sum.unwrap_or(_mm256_setzero_si256()), codes, inputs),
                Some(sum) => add_pair_sums(sum, inputs, codes),
                None => pair_sums(inputs, codes),
            }
        }
    }

    #[inline(always)]
    fn narrow_times(self, sum: __m256i, factor: &Multiple, term: Option<__m256>) -> __m256 {
        if VNNI {
            return scaled(self, sum, factor, term);
        }
        // SAFETY: `self` proves that the processor has these instructions.
        unsafe {
            let factor = _mm256_set1_epi32(bytemuck::cast(factor.twice));
            let product = _mm256_cvtepi32_ps(widened_times(sum, factor));
            match term {
                Some(term) => _mm256_add_ps(product, term),
                None => product,
            }
        }
    }
}
