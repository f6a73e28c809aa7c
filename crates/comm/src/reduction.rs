//! The ways in which an all-reduce combines numbers.

use bytemuck::Pod;

/// How [`Comm::all_reduce`](crate::Comm::all_reduce) combines the ranks' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Integers wrap around. The order in which floats are added is the transport's.
    Sum,
    /// The least value. With a NaN among the values, the result is unspecified.
    Min,
    /// The greatest value. With a NaN among the values, the result is unspecified.
    Max,
}

/// A number that can be reduced: `f32`, `f64`, `i32`, `i64`, `u32` or `u64`.
pub trait Reducible: Pod + sealed::Number {}

pub(crate) use sealed::NumberType;

mod sealed {
    #[derive(Clone, Copy)]
    pub enum NumberType {
        F32,
        F64,
        I32,
        I64,
        U32,
        U64,
    }

    pub trait Number {
        const TYPE: NumberType;
        fn combine(self, other: Self, reduction: super::Reduction) -> Self;
    }
}

macro_rules! reducible {
    ($number:ty, $variant:ident, $add:path) => {
        impl Reducible for $number {}

        impl sealed::Number for $number {
            const TYPE: NumberType = NumberType::$variant;

            fn combine(self, other: Self, reduction: Reduction) -> Self {
                match reduction {
                    Reduction::Sum => $add(self, other),
                    Reduction::Min => self.min(other),
                    Reduction::Max => self.max(other),
                }
            }
        }
    };
}

reducible!(f32, F32, std::ops::Add::add);
reducible!(f64, F64, std::ops::Add::add);
reducible!(i32, I32, i32::wrapping_add);
reducible!(i64, I64, i64::wrapping_add);
reducible!(u32, U32, u32::wrapping_add);
reducible!(u64, U64, u64::wrapping_add);
