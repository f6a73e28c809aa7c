//! AVX-512, with or without VNNI's dot product of bytes.

use std::arch::x86_64::*;

use half::f16;

use super::{Column, Multiple, Products, lanes, scaled};
use crate::simd::{Avx512, LANES, intrinsics};

impl<const VNNI: bool> Products for Avx512<VNNI> {
    type Dots = __m512i;
    type Quads = __m512i;

    intrinsics! {
        fn load_f16(values: &Column<f16>, at: usize) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(lanes::<Self, _, _>(values, at)))
        }
        fn load_i8(values: &Column<i8>, at: usize) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(lanes::<Self, _, _>(values, at))))
        }
        fn load_bf16(pairs: &[u32; LANES], at: usize) -> __m512 {
            let pairs = _mm512_loadu_si512(pairs.as_ptr().cast());
            _mm512_castsi512_ps(match at {
                0 => _mm512_slli_epi32::<16>(pairs),
                _ => _mm512_and_si512(pairs, _mm512_set1_epi32(-1 << 16)),
            })
        }

        fn load_quads(weights: &Column<[u8; 4]>, at: usize) -> __m512i {
            _mm512_loadu_si512(lanes::<Self, _, _>(weights, at))
        }
        fn start_dots(offset: i32) -> __m512i { _mm512_set1_epi32(offset) }
        fn dot(sum: __m512i, weights: __m512i, inputs: &[i8; 4]) -> __m512i {
            let inputs = _mm512_set1_epi32(bytemuck::cast(*inputs));
            if VNNI {
                return _mm512_dpbusd_epi32(sum, weights, inputs);
            }
            // The bound on the inputs' pairs keeps this from saturating.
            let pairs = _mm512_maddubs_epi16(weights, inputs);
            _mm512_add_epi32(sum, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
        }
        fn to_f32(sum: __m512i) -> __m512 { _mm512_cvtepi32_ps(sum) }

        fn load_bits(bytes: &Column<[u8; 4]>, at: usize, right: u32, mask: u8) -> __m512i {
            let bytes = _mm512_loadu_si512(lanes::<Self, _, _>(bytes, at));
            let shifted = _mm512_srl_epi16(bytes, _mm_cvtsi32_si128(right as i32));
            _mm512_and_si512(shifted, _mm512_set1_epi8(mask.cast_signed()))
        }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn look_up(weights: &[u8; 16], codes: __m512i) -> __m512i {
            let weights = _mm512_broadcast_i32x4(_mm_loadu_si128(weights.as_ptr().cast()));
            _mm512_shuffle_epi8(weights, codes)
        }
        fn narrow_dot(sum: Option<__m512i>, codes: __m512i, inputs: &[i8; 4]) -> __m512i {
            let inputs = _mm512_set1_epi32(bytemuck::cast(*inputs));
            let sum = sum.unwrap_or(_mm512_setzero_si512());
            match VNNI {
                true => _mm512_dpbusd_epi32(sum, codes, inputs),
                false => _mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, inputs)),
            }
        }
    }

    #[inline(always)]
    fn narrow_times(self, sum: __m512i, factor: &Multiple, term: Option<__m512>) -> __m512 {
        // SAFETY: `self` proves that the processor has the instruction.
        let sum = if VNNI { sum } else { unsafe { _mm512_madd_epi16(sum, _mm512_set1_epi16(1)) } };
        scaled(self, sum, factor, term)
    }
}
