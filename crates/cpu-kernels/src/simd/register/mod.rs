//! One register at the processor's own width, for kernels that keep so many values at hand that
//! vectors of 16 lanes would use up the registers.
#![expect(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::LANES;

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
    type Register: Copy;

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

    fn fill(self, value: f32) -> Self::Register;
    fn plus(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn minus(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn times(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// `a * b + c`.
    fn times_plus(self, a: Self::Register, b: Self::Register, c: Self::Register) -> Self::Register;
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
