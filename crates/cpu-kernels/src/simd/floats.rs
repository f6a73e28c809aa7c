//! The one vocabulary of float arithmetic, for a register and for any array of them.

/// Lanes of floats on the instruction set `S`. Kernels call these through [`Registers`].
///
/// [`Registers`]: super::Registers
pub(crate) trait Floats<S: Copy>: Copy {
    fn splat(simd: S, value: f32) -> Self;
    fn add(simd: S, a: Self, b: Self) -> Self;
    fn sub(simd: S, a: Self, b: Self) -> Self;
    fn mul(simd: S, a: Self, b: Self) -> Self;
    fn div(simd: S, a: Self, b: Self) -> Self;
    fn mul_add(simd: S, a: Self, b: Self, c: Self) -> Self;
    fn max(simd: S, a: Self, b: Self) -> Self;
    fn min(simd: S, a: Self, b: Self) -> Self;
    fn shift_into_exponent(simd: S, a: Self) -> Self;
}

/// Defines methods that apply themselves to each part of an array. A closure in place of the loop
/// would be compiled without the instruction set's features.
macro_rules! part_by_part {
    ($($name:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $name(simd: S, mut a: Self, $($other: Self),*) -> Self {
            for part in 0..N {
                a[part] = V::$name(simd, a[part], $($other[part]),*);
            }
            a
        }
    )*};
}

impl<S: Copy, V: Floats<S>, const N: usize> Floats<S> for [V; N] {
    #[inline(always)]
    fn splat(simd: S, value: f32) -> Self {
        [V::splat(simd, value); N]
    }

    part_by_part! { add(b) sub(b) mul(b) div(b) mul_add(b, c) max(b) min(b) shift_into_exponent() }
}

/// Defines the methods of [`Floats`] for a register, by the instruction set's intrinsics.
macro_rules! by_intrinsics {
    ($simd:ty; $($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[inline(always)]
        fn $name(_: $simd, $($argument: $type),*) -> Self {
            // SAFETY: the first argument proves that the processor has these instructions.
            unsafe { $body }
        }
    )*};
}
pub(super) use by_intrinsics;
