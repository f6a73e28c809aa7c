//! AVX-512, with or without VNNI's byte dot product.
#![expect(unsafe_code)]

use std::arch::x86_64::*;

use half::f16;

use super::{Kernel, LANES, Simd, intrinsics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self(()))
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    fn enter_plain(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    fn enter_vnni(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1_u32 << count.min(LANES)) - 1) as __mmask16
}

#[inline]
#[target_feature(enable = "avx512f")]
fn through_a_register(mut vector: __m512) -> __m512 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(zmm_reg) vector, options(nostack, preserves_flags));
    };
    vector
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F32 = __m512;
    type I32 = __m512i;
    type Quads = __m512i;

    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { self.enter_vnni(kernel) } else { self.enter_plain(kernel) } }
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(values: &[f16; LANES]) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(values.as_ptr().cast()))
        }
        fn load_i8(values: &[i8; LANES]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values.as_ptr().cast())))
        }
        fn load_bf16(pairs: &[u32; LANES], high: bool) -> __m512 {
            let pairs = _mm512_loadu_si512(pairs.as_ptr().cast());
            _mm512_castsi512_ps(match high {
                true => _mm512_and_si512(pairs, _mm512_set1_epi32(-1 << 16)),
                false => _mm512_slli_epi32::<16>(pairs),
            })
        }
        fn to_array(vector: __m512) -> [f32; LANES] { std::mem::transmute(vector) }
        fn load_first(values: &[f32]) -> __m512 {
            _mm512_maskz_loadu_ps(first_lanes(values.len()), values.as_ptr())
        }
        fn store_first(vector: __m512, values: &mut [f32]) {
            _mm512_mask_storeu_ps(values.as_mut_ptr(), first_lanes(values.len()), vector);
        }

        fn settled(vector: __m512) -> __m512 { through_a_register(vector) }
        fn shift_into_exponent(vector: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(vector)))
        }

        fn load_quads(weights: &[[u8; 4]; LANES]) -> __m512i {
            _mm512_loadu_si512(weights.as_ptr().cast())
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
        fn to_f32(vector: __m512i) -> __m512 { _mm512_cvtepi32_ps(vector) }

        fn load_bits(bytes: &[[u8; 4]; LANES], right: u32, mask: u8) -> __m512i {
            let bytes = _mm512_loadu_si512(bytes.as_ptr().cast());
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
        fn narrow_to_f32(sum: __m512i) -> __m512 {
            let ones = _mm512_set1_epi16(1);
            _mm512_cvtepi32_ps(if VNNI { sum } else { _mm512_madd_epi16(sum, ones) })
        }

        fn prefetch_to_l1(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    /// Zen 4 does, by a quarter. Only AMD's processors have this extension.
    #[inline(always)]
    fn reads_best_through_l2(self) -> bool {
        is_x86_feature_detected!("sse4a")
    }
}
