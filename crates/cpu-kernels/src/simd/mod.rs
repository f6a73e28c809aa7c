//! One vector of 16 lanes on every processor: one AVX-512 register, two of AVX2, or four of NEON.
//! So kernels and memory layouts are written once.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bytes;
mod floats;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod products;
mod register;

use self::bytes::Bytes;
pub(crate) use self::floats::Floats;
#[cfg(target_arch = "aarch64")]
pub(crate) use self::neon::{DOTPROD, I8MM, Neon, PLAIN};
pub(crate) use self::portable::Portable;
pub(crate) use self::products::{Multiple, Products};
pub(crate) use self::register::{Registers, SIDE, TOTALS, Totals};
#[cfg(target_arch = "x86_64")]
pub(crate) use self::{avx2::Avx2, avx512::Avx512};

pub(crate) const LANES: usize = 16;

/// Work that is generic over the instruction set.
///
/// `run` and all that it calls must be `#[inline(always)]`, closures included: only code that ends
/// up inside [`Simd::enter`] is compiled with the instruction set's features.
pub(crate) trait Kernel {
    /// Whether it uses [`Products::dot`] and its kin.
    const MULTIPLIES_BYTES: bool = false;

    fn run<S: Simd>(self, simd: S);
}

/// A value of an implementing type proves that the processor has the instruction set.
pub(crate) trait Simd: Products + Bytes {
    type F32: Floats<Self>;

    /// How many 16-lane vectors the registers hold.
    const REGISTERS: usize;

    /// Runs `kernel` as a function of its own, compiled for this instruction set.
    fn enter(self, kernel: impl Kernel);

    fn load(self, values: &[f32; LANES]) -> Self::F32;
    fn to_array(self, vector: Self::F32) -> [f32; LANES];

    /// The vector of the registers that `part` gives.
    #[inline(always)]
    fn of_parts(self, part: impl Fn(usize) -> Self::Register) -> Self::F32 {
        let mut lanes = [0.0; LANES];
        for at in 0..Self::PARTS {
            self.write(&mut lanes, at, part(at));
        }
        self.load(&lanes)
    }

    /// Up to 16 `values`, and zeros in the other lanes.
    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Self::F32 {
        match values.first_chunk() {
            Some(whole) => self.load(whole),
            None => self.load(&filled_up(values)),
        }
    }

    /// As many lanes as there are `values`, up to 16.
    #[inline(always)]
    fn store_first(self, vector: Self::F32, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(vector),
            None => cut_short(&self.to_array(vector), values),
        }
    }

    /// The same vector, computed by now. Without this the compiler may put off an unrolled loop's
    /// arithmetic until after its loads, and run out of registers.
    #[inline(always)]
    fn settled(self, vector: Self::F32) -> Self::F32 {
        vector
    }

    /// Hints that a cache line will be read soon. The address need not be valid.
    fn prefetch_to_l1(self, address: *const u8);
    /// Likewise, for a line that is needed later.
    fn prefetch_to_l2(self, address: *const u8);
    /// Whether even a product that only waits for memory is faster with the second kind of hint.
    #[inline(always)]
    fn reads_best_through_l2(self) -> bool {
        false
    }

    #[inline(always)]
    fn sum_lanes(self, vector: Self::F32) -> f32 {
        fold_halves(self.to_array(vector), |a, b| a + b)
    }

    /// It may pass over a NaN.
    #[inline(always)]
    fn largest_lane(self, vector: Self::F32) -> f32 {
        fold_halves(self.to_array(vector), |a, b| if a > b { a } else { b })
    }

    /// `eˣ` to a few units in the last place. Exactly 0 from -88 down, and `e⁸⁸` from 88 up.
    #[inline(always)]
    fn exp(self, x: Self::F32) -> Self::F32 {
        self.exp_of_each([x])[0]
    }

    /// Their steps alternate, so that none waits for its long chain alone.
    #[inline(always)]
    fn exp_of_each<const N: usize>(self, x: [Self::F32; N]) -> [Self::F32; N] {
        // ln 2 in two parts, the first so short that its multiples are exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        const BIASED: f32 = ROUNDING + 127.0;

        // eˣ = 2ⁿ·eʳ, where n is the integer nearest to x / ln 2.
        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let biased_n = self.mul_add(x, self.splat(std::f32::consts::LOG2_E), self.splat(BIASED));
        let n = self.add(biased_n, self.splat(-BIASED));
        let r = self.mul_add(n, self.splat(-LN_2_HIGH), x);
        let r = self.mul_add(n, self.splat(-LN_2_LOW), r);
        let mut series = self.splat(1.0 / 720.0);
        for factorial in [120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = self.mul_add(series, r, self.splat(1.0 / factorial));
        }
        self.mul(series, self.shift_into_exponent(biased_n))
    }
}

/// Step by step, because the compiler would keep a loop over the halves, and go through memory.
#[inline(always)]
fn fold_halves(lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    #[inline(always)]
    fn halved<const LEN: usize>(lanes: &[f32], join: impl Fn(f32, f32) -> f32) -> [f32; LEN] {
        let mut joined = [0.0; LEN];
        for lane in 0..LEN {
            joined[lane] = join(lanes[lane], lanes[lane + LEN]);
        }
        joined
    }
    let [first, second] = halved(&halved::<4>(&halved::<8>(&lanes, join), join), join);
    join(first, second)
}

#[cold]
fn filled_up(values: &[f32]) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

#[cold]
fn cut_short(lanes: &[f32; LANES], values: &mut [f32]) {
    values.copy_from_slice(&lanes[..values.len()]);
}

/// Adding this to a small float leaves the nearest integer in the sum's lowest bits.
pub(crate) const ROUNDING: f32 = (3 << 22) as f32;

/// Defines methods of [`Simd`] whose bodies are made of the instruction set's intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has these instructions, and each load
            // stays within the array that is passed in.
            unsafe { $body }
        }
    )*};
}
use intrinsics;
