//! The processor's own registers. Their arithmetic takes one, or the several that make 16 lanes.
//! Kernels work on single ones if they keep so many values at hand that wider ones would not fit.
#![expect(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::LANES;
use super::floats::Floats;

/// How many dot products [`Registers::totals`] ends at once. Twice as many accumulators and their
/// operands just fit AVX2's 16 registers.
pub(crate) const TOTALS: usize = 6;

/// [`TOTALS`] numbers, padded to a width that vectorises.
pub(crate) type Totals = [f32; 8];

/// The side of the squares that [`Registers::transpose`] takes.
pub(crate) const SIDE: usize = 8;

/// The shared loads and stores may race with those of other threads. They are written in assembly,
/// where they act as one relaxed atomic access for each lane; Rust's atomics are never vectorised.
pub(crate) trait Registers: Copy {
    /// Nothing but floats.
    type Register: Floats<Self>;

    /// How many registers make up 16 lanes.
    const PARTS: usize = size_of::<[f32; LANES]>() / size_of::<Self::Register>();

    /// Register number `part` of `lanes`.
    #[inline(always)]
    fn read(self, lanes: &[f32; LANES], part: usize) -> Self::Register {
        // SAFETY: the register lies within `lanes`.
        unsafe { lanes.as_ptr().cast::<Self::Register>().add(part % Self::PARTS).read_unaligned() }
    }

    #[inline(always)]
    fn write(self, lanes: &mut [f32; LANES], part: usize, value: Self::Register) {
        let registers = lanes.as_mut_ptr().cast::<Self::Register>();
        // SAFETY: the register lies within `lanes`.
        unsafe { registers.add(part % Self::PARTS).write_unaligned(value) }
    }

    #[inline(always)]
    fn splat<V: Floats<Self>>(self, value: f32) -> V {
        V::splat(self, value)
    }

    #[inline(always)]
    fn add<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::add(self, a, b)
    }

    #[inline(always)]
    fn sub<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::sub(self, a, b)
    }

    #[inline(always)]
    fn mul<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::mul(self, a, b)
    }

    #[inline(always)]
    fn div<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::div(self, a, b)
    }

    /// `a * b + c`.
    #[inline(always)]
    fn mul_add<V: Floats<Self>>(self, a: V, b: V, c: V) -> V {
        V::mul_add(self, a, b, c)
    }

    /// A NaN in `b` is kept.
    #[inline(always)]
    fn max<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::max(self, a, b)
    }

    /// A NaN in `b` is kept.
    #[inline(always)]
    fn min<V: Floats<Self>>(self, a: V, b: V) -> V {
        V::min(self, a, b)
    }

    /// Moves each lane's lowest bits into the place of the exponent.
    #[inline(always)]
    fn shift_into_exponent<V: Floats<Self>>(self, a: V) -> V {
        V::shift_into_exponent(self, a)
    }

    /// The sum of each register's lanes. The padding repeats earlier sums, or is zero.
    fn totals(self, registers: [Self::Register; TOTALS]) -> Totals;
    fn transpose(self, rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE];

    /// # Safety
    ///
    /// A register's worth of floats lies `offset` bytes after `row`, and no reference to them
    /// exists.
    unsafe fn load_shared(self, row: *mut f32, offset: usize) -> Self::Register;

    /// # Safety
    ///
    /// As for [`Registers::load_shared`].
    unsafe fn store_shared(self, row: *mut f32, offset: usize, value: Self::Register);

    /// Hints that a cache line will be changed soon. The address need not be valid.
    fn prefetch_to_write(self, row: *mut f32, offset: usize);
}
