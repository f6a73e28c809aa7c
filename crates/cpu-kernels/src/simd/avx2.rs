//! AVX2 with FMA and F16C, with or without AVX-VNNI's byte dot product: two registers for each vector.
#![expect(unsafe_code)]

use std::arch::x86_64::*;

use super::{Kernel, LANES, Simd, intrinsics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx2<const VNNI: bool>(());

type Vector = [__m256; 2];

/// Evaluates an expression for each of a vector's registers.
macro_rules! each {
    ($index:ident => $register:expr) => {
        [
            {
                let $index = 0;
                $register
            },
            {
                let $index = 1;
                $register
            },
        ]
    };
}

impl<const VNNI: bool> Avx2<VNNI> {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }

    pub(crate) fn plain(self) -> Avx2<false> {
        Avx2(())
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn enter_plain(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    fn enter_vnni(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn through_a_register(mut register: __m256) -> __m256 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) register, options(nostack, preserves_flags));
    };
    register
}

/// Selects the first `len` of 8 lanes.
#[inline(always)]
fn first_lanes(len: usize) -> __m256i {
    static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: eight entries follow.
    unsafe { MASKS.as_ptr().add(8 - len.min(8)).cast::<__m256i>().read_unaligned() }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Vector {
        if let Some(whole) = values.first_chunk() {
            return self.load(whole);
        }
        let (start, len) = (values.as_ptr(), values.len());
        // SAFETY: the token proves the feature, and lanes that are masked out touch no memory.
        unsafe {
            each!(i => _mm256_maskload_ps(start.wrapping_add(8 * i), first_lanes(len.saturating_sub(8 * i))))
        }
    }

    /// AMD's masked stores are slow, and channels mostly come in eights.
    #[inline(always)]
    fn store_first(self, [low, high]: Vector, values: &mut [f32]) {
        let start = values.as_mut_ptr();
        // SAFETY: as in `load_first`.
        unsafe {
            let len @ 8.. = values.len() else {
                return _mm256_maskstore_ps(start, first_lanes(values.len()), low);
            };
            _mm256_storeu_ps(start, low);
            if len >= LANES {
                _mm256_storeu_ps(start.add(8), high);
            } else if len > 8 {
                _mm256_maskstore_ps(start.add(8), first_lanes(len - 8), high);
            }
        }
    }

    type F32 = Vector;

    const REGISTERS: usize = 8;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe { if const { VNNI } { self.enter_vnni(kernel) } else { self.enter_plain(kernel) } }
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> Vector {
            each!(i => _mm256_loadu_ps(values.as_ptr().add(8 * i)))
        }
        fn to_array(vector: Vector) -> [f32; LANES] { std::mem::transmute(vector) }

        fn settled(vector: Vector) -> Vector { each!(i => through_a_register(vector[i])) }

        fn prefetch_to_l1(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
