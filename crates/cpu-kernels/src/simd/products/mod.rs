//! What products with packed weights are made of, on the processor's own registers.
//!
//! Each load takes one value for each row of a panel, and returns register number `at` of them.
#![expect(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{LANES, ROUNDING, Registers};

/// One for each row of a panel.
pub(crate) type Column<T> = [T; 2 * LANES];

pub(crate) trait Products: Registers {
    /// A sum of dot products in each lane.
    type Dots: Copy;
    /// Four weight bytes in each lane, in the form that [`Products::dot`] wants.
    type Quads: Copy;

    /// How many registers a column of floats fills.
    const ACROSS: usize = 2 * Self::PARTS;
    /// Whether it has [`Products::paired_dots`].
    const PAIRS_ROWS: bool = false;

    #[inline(always)]
    fn load_f32(self, values: &Column<f32>, at: usize) -> Self::Register {
        // SAFETY: the register lies within `values`.
        unsafe { lanes::<Self, _, Self::Register>(values, at).read_unaligned() }
    }

    #[inline(always)]
    fn store_f32(self, values: &mut Column<f32>, at: usize, value: Self::Register) {
        self.write(&mut values.as_chunks_mut().0[at / Self::PARTS], at, value);
    }

    fn load_f16(self, values: &Column<f16>, at: usize) -> Self::Register;
    fn load_i8(self, values: &Column<i8>, at: usize) -> Self::Register;
    /// The words' low halves are the first rows, and their high ones the others.
    fn load_bf16(self, pairs: &[u32; LANES], at: usize) -> Self::Register;

    /// Loads weights that are stored with 128 added.
    fn load_quads(self, weights: &Column<[u8; 4]>, at: usize) -> Self::Quads;
    /// Begins a sum of [`Products::dot`]s. `offset` is -128 times the sum of all their inputs, which
    /// cancels the 128 where the instruction multiplies the weights as they are stored.
    fn start_dots(self, offset: i32) -> Self::Dots;
    /// Adds to each lane the product of its four weights with `inputs`. Neither the first two
    /// inputs nor the last two may add up to more than 128 in size.
    fn dot(self, sum: Self::Dots, weights: Self::Quads, inputs: &[i8; 4]) -> Self::Dots;
    /// Two rows' whole sums of either kind of dot, over four quads or eight, and faster.
    fn paired_dots(self, _weights: &[Self::Quads], _inputs: [&[[i8; 4]]; 2]) -> [Self::Dots; 2] {
        unreachable!("this instruction set takes one row at a time")
    }
    /// As [`Simd::settled`](super::Simd::settled), where the compiler needs it.
    #[inline(always)]
    fn settled_dots(self, sum: Self::Dots) -> Self::Dots {
        sum
    }
    fn to_f32(self, sum: Self::Dots) -> Self::Register;

    /// Loads bytes, shifts each to the `right`, and keeps the bits of `mask`. Those must
    /// all come from the byte itself, and leave out the highest.
    fn load_bits(self, bytes: &Column<[u8; 4]>, at: usize, right: u32, mask: u8) -> Self::Quads;
    fn or(self, a: Self::Quads, b: Self::Quads) -> Self::Quads;
    /// What [`Products::load_quads`] makes of the weights that `codes` below 16 name.
    fn look_up(self, weights: &[u8; 16], codes: Self::Quads) -> Self::Quads;

    /// Like [`Products::dot`], for `codes` from [`Products::load_bits`]. The sums of the first two and of
    /// the last two products may be kept apart, and must then fit 16 bits.
    #[inline(always)]
    fn narrow_dot(
        self,
        sum: Option<Self::Dots>,
        codes: Self::Quads,
        inputs: &[i8; 4],
    ) -> Self::Dots {
        self.dot(sum.unwrap_or(self.start_dots(0)), codes, inputs)
    }

    /// Ends a sum of [`Products::narrow_dot`]s, multiplies it, and adds any `term`.
    #[inline(always)]
    fn narrow_times(
        self,
        sum: Self::Dots,
        factor: &Multiple,
        term: Option<Self::Register>,
    ) -> Self::Register {
        scaled(self, sum, factor, term)
    }
}

/// A whole number from 0 to 32,767, in the forms that instructions take.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Multiple {
    pub value: f32,
    twice: [i16; 2],
}

impl Multiple {
    #[inline(always)]
    pub fn nearest(value: f32) -> Self {
        let biased = value + ROUNDING;
        Self { value: biased - ROUNDING, twice: [biased.to_bits() as i16; 2] }
    }
}

/// [`Products::narrow_times`], for sums that are whole.
#[inline(always)]
fn scaled<S: Products>(
    simd: S,
    sum: S::Dots,
    factor: &Multiple,
    term: Option<S::Register>,
) -> S::Register {
    let (sum, factor) = (simd.to_f32(sum), simd.splat(factor.value));
    match term {
        Some(term) => simd.mul_add(sum, factor, term),
        None => simd.mul(sum, factor),
    }
}

/// Where the values of register number `at` start. A register's worth of them follows.
#[inline(always)]
fn lanes<S: Registers, T, Loaded>(values: &[T], at: usize) -> *const Loaded {
    let width = LANES / S::PARTS;
    values.as_ptr().wrapping_add(at % (values.len() / width) * width).cast()
}
