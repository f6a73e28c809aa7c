//! Turning 32 floats into bytes. The compiler makes poor work of the plain forms on x86.

use super::ROUNDING;

const LEN: usize = 32;

pub(crate) trait Bytes: Copy {
    /// The largest size of a value or of the sum of a pair, or a NaN if there is one.
    #[inline(always)]
    fn bound_of_pairs(self, values: &[f32; LEN]) -> f32 {
        let mut bounds = [0; LEN / 2];
        for (bound, &[first, second]) in bounds.iter_mut().zip(values.as_chunks().0) {
            let larger = first.abs().to_bits().max(second.abs().to_bits());
            *bound = larger.max((first + second).abs().to_bits());
        }
        f32::from_bits(bounds.into_iter().fold(0, u32::max))
    }

    /// Those nearest to the products, which lie within ±127.
    #[inline(always)]
    fn nearest_bytes(self, values: &[f32; LEN], factor: f32) -> [i8; LEN] {
        let mut bytes = [0; LEN];
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * factor + ROUNDING).to_bits() as i8;
        }
        bytes
    }

    #[inline(always)]
    fn sums_of_halves(self, bytes: &[i8; LEN]) -> [i32; 2] {
        let mut sums = [0; 2];
        for (sum, half) in sums.iter_mut().zip(bytes.as_chunks::<{ LEN / 2 }>().0) {
            half.iter().for_each(|&byte| *sum += i32::from(byte));
        }
        sums
    }
}

impl Bytes for super::Portable {}

#[cfg(target_arch = "aarch64")]
impl<const EXTENSION: u8> Bytes for super::Neon<EXTENSION> {}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Bytes, LEN};
    use crate::simd::{Avx2, Avx512, intrinsics};

    /// Both have these instructions.
    trait HasAvx2: Copy {}

    impl<const VNNI: bool> HasAvx2 for Avx2<VNNI> {}
    impl<const VNNI: bool> HasAvx2 for Avx512<VNNI> {}

    impl<S: HasAvx2> Bytes for S {
        intrinsics! {
            fn bound_of_pairs(values: &[f32; LEN]) -> f32 {
                let (size, mut bounds) = (_mm256_set1_epi32(i32::MAX), _mm256_setzero_si256());
                for first in (0..LEN).step_by(8) {
                    let eight = _mm256_loadu_ps(values.as_ptr().add(first));
                    for floats in [eight, _mm256_add_ps(eight, _mm256_permute_ps::<0xb1>(eight))] {
                        bounds = _mm256_max_epi32(bounds, _mm256_and_si256(_mm256_castps_si256(floats), size));
                    }
                }
                let four = _mm_max_epi32(_mm256_castsi256_si128(bounds), _mm256_extracti128_si256::<1>(bounds));
                let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0x4e>(four));
                _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(two, _mm_shuffle_epi32::<0xb1>(two))))
            }
            fn nearest_bytes(values: &[f32; LEN], factor: f32) -> [i8; LEN] {
                let mut words = [_mm256_setzero_si256(); 4];
                for (at, words) in words.iter_mut().enumerate() {
                    let eight = _mm256_loadu_ps(values.as_ptr().add(8 * at));
                    *words = _mm256_cvtps_epi32(_mm256_mul_ps(eight, _mm256_set1_ps(factor)));
                }
                let [a, b, c, d] = words;
                let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
                // Packing keeps the registers' halves apart.
                let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
                std::mem::transmute(_mm256_permutevar8x32_epi32(bytes, order))
            }
            fn sums_of_halves(bytes: &[i8; LEN]) -> [i32; 2] {
                let raised = _mm256_xor_si256(_mm256_loadu_si256(bytes.as_ptr().cast()), _mm256_set1_epi8(-128));
                let eights = _mm256_sad_epu8(raised, _mm256_setzero_si256());
                let halves = _mm256_add_epi32(eights, _mm256_shuffle_epi32::<0x4e>(eights));
                [_mm256_extract_epi32::<0>(halves) - 16 * 128, _mm256_extract_epi32::<4>(halves) - 16 * 128]
            }
        }
    }
}
