//! AVX-512, with or without VNNI's byte dot product.
#![expect(unsafe_code)]

use std::arch::x86_64::*;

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

    pub(crate) fn plain(self) -> Avx512<false> {
        Avx512(())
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

    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe { if const { VNNI } { self.enter_vnni(kernel) } else { self.enter_plain(kernel) } }
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn to_array(vector: __m512) -> [f32; LANES] { std::mem::transmute(vector) }
        fn load_first(values: &[f32]) -> __m512 {
            _mm512_maskz_loadu_ps(first_lanes(values.len()), values.as_ptr())
        }
        fn store_first(vector: __m512, values: &mut [f32]) {
            _mm512_mask_storeu_ps(values.as_mut_ptr(), first_lanes(values.len()), vector);
        }

        fn sum_lanes(vector: __m512) -> f32 { _mm512_reduce_add_ps(vector) }
        fn largest_lane(vector: __m512) -> f32 { _mm512_reduce_max_ps(vector) }

        fn settled(vector: __m512) -> __m512 { through_a_register(vector) }

        fn prefetch_to_l1(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    /// Zen 4 does, by a quarter, and Zen 5 does not. Only AMD has the first extension, and the second since Zen 5.
    #[inline(always)]
    fn reads_best_through_l2(self) -> bool {
        is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avxvnni")
    }
}
