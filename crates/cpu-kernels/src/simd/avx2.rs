//! AVX2 with FMA and F16C: two registers for each vector.
#![expect(unsafe_code)]

use std::arch::x86_64::*;

use half::f16;

use super::{Kernel, LANES, Simd, intrinsics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx2(());

type Vector = [__m256; 2];
type Ints = [__m256i; 2];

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

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn enter_with_features(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

/// In assembly, because the compiler would regroup a block's sums, and run out of registers. The
/// bound on the inputs' pairs keeps the first instruction from saturating.
#[inline]
#[target_feature(enable = "avx2")]
fn dot_bytes(mut sum: __m256i, weights: __m256i, inputs: __m256i) -> __m256i {
    // SAFETY: the instructions touch only their operands.
    unsafe {
        std::arch::asm!(
            "vpmaddubsw {products}, {weights}, {inputs}",
            "vpmaddwd {products}, {products}, {ones}",
            "vpaddd {sum}, {sum}, {products}",
            sum = inout(ymm_reg) sum,
            weights = in(ymm_reg) weights,
            inputs = in(ymm_reg) inputs,
            ones = in(ymm_reg) _mm256_set1_epi16(1),
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Likewise, with a sum of 16 bits for each pair.
#[inline]
#[target_feature(enable = "avx2")]
fn dot_pairs(mut sum: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
    // SAFETY: the instructions touch only their operands.
    unsafe {
        std::arch::asm!(
            "vpmaddubsw {products}, {codes}, {inputs}",
            "vpaddw {sum}, {sum}, {products}",
            sum = inout(ymm_reg) sum,
            codes = in(ymm_reg) codes,
            inputs = in(ymm_reg) inputs,
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Selects the first `len` of 8 lanes.
#[inline(always)]
fn first_lanes(len: usize) -> __m256i {
    static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: eight entries follow.
    unsafe { MASKS.as_ptr().add(8 - len.min(8)).cast::<__m256i>().read_unaligned() }
}

impl Simd for Avx2 {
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
    type I32 = Ints;
    type Quads = Ints;

    const REGISTERS: usize = 8;

    #[inline(always)]
    fn enter(self, kernel: impl Kernel) {
        // SAFETY: `detect` found these features.
        unsafe { self.enter_with_features(kernel) }
    }

    intrinsics! {
        fn load(values: &[f32; LANES]) -> Vector {
            each!(i => _mm256_loadu_ps(values.as_ptr().add(8 * i)))
        }
        fn load_f16(values: &[f16; LANES]) -> Vector {
            each!(i => _mm256_cvtph_ps(_mm_loadu_si128(values.as_ptr().add(8 * i).cast())))
        }
        fn load_i8(values: &[i8; LANES]) -> Vector {
            let bytes = each!(i => _mm_loadl_epi64(values.as_ptr().add(8 * i).cast()));
            each!(i => _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes[i])))
        }
        fn load_bf16(pairs: &[u32; LANES], high: bool) -> Vector {
            let pairs = each!(i => _mm256_loadu_si256(pairs.as_ptr().add(8 * i).cast()));
            each!(i => _mm256_castsi256_ps(match high {
                true => _mm256_and_si256(pairs[i], _mm256_set1_epi32(-1 << 16)),
                false => _mm256_slli_epi32::<16>(pairs[i]),
            }))
        }
        fn to_array(vector: Vector) -> [f32; LANES] { std::mem::transmute(vector) }

        fn shift_into_exponent(vector: Vector) -> Vector {
            each!(i => _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(vector[i]))))
        }

        fn load_quads(weights: &[[u8; 4]; LANES]) -> Ints {
            each!(i => _mm256_loadu_si256(weights.as_ptr().add(8 * i).cast()))
        }
        fn start_dots(offset: i32) -> Ints { [_mm256_set1_epi32(offset); 2] }
        fn dot(sum: Ints, weights: Ints, inputs: &[i8; 4]) -> Ints {
            let inputs = _mm256_set1_epi32(bytemuck::cast(*inputs));
            each!(i => dot_bytes(sum[i], weights[i], inputs))
        }
        fn to_f32(vector: Ints) -> Vector { each!(i => _mm256_cvtepi32_ps(vector[i])) }

        fn load_bits(bytes: &[[u8; 4]; LANES], right: u32, mask: u8) -> Ints {
            let bytes = each!(i => _mm256_loadu_si256(bytes.as_ptr().add(8 * i).cast()));
            let shifted = each!(i => _mm256_srl_epi16(bytes[i], _mm_cvtsi32_si128(right as i32)));
            each!(i => _mm256_and_si256(shifted[i], _mm256_set1_epi8(mask.cast_signed())))
        }
        fn or(a: Ints, b: Ints) -> Ints { each!(i => _mm256_or_si256(a[i], b[i])) }
        fn look_up(weights: &[u8; 16], codes: Ints) -> Ints {
            let weights = _mm256_broadcastsi128_si256(_mm_loadu_si128(weights.as_ptr().cast()));
            each!(i => _mm256_shuffle_epi8(weights, codes[i]))
        }
        fn narrow_dot(sum: Option<Ints>, codes: Ints, inputs: &[i8; 4]) -> Ints {
            let inputs = _mm256_set1_epi32(bytemuck::cast(*inputs));
            match sum {
                Some(sum) => each!(i => dot_pairs(sum[i], codes[i], inputs)),
                None => each!(i => _mm256_maddubs_epi16(codes[i], inputs)),
            }
        }
        fn narrow_to_f32(sum: Ints) -> Vector {
            each!(i => _mm256_cvtepi32_ps(_mm256_madd_epi16(sum[i], _mm256_set1_epi16(1))))
        }

        fn prefetch_to_l1(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
