//! Plain Rust, for any processor.

use super::{Kernel, LANES, Simd};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Simd for Portable {
    type F32 = [f32; LANES];

    const REGISTERS: usize = 4;

    #[inline(never)]
    fn enter(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    fn load(self, values: &[f32; LANES]) -> Self::F32 {
        *values
    }

    fn to_array(self, vector: Self::F32) -> [f32; LANES] {
        vector
    }

    fn prefetch_to_l1(self, _address: *const u8) {}

    fn prefetch_to_l2(self, _address: *const u8) {}
}
