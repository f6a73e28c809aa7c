//! Plain Rust, for any processor.

use std::array::from_fn;

use half::f16;

use super::{Kernel, LANES, Simd};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Simd for Portable {
    type F32 = [f32; LANES];
    type I32 = [i32; LANES];
    type Quads = [[u8; 4]; LANES];

    const REGISTERS: usize = 4;

    #[inline(never)]
    fn enter(self, kernel: impl Kernel) {
        kernel.run(self);
    }

    fn load(self, values: &[f32; LANES]) -> Self::F32 {
        *values
    }

    fn load_f16(self, values: &[f16; LANES]) -> Self::F32 {
        values.map(f16::to_f32_const)
    }

    fn load_i8(self, values: &[i8; LANES]) -> Self::F32 {
        values.map(f32::from)
    }

    fn load_bf16(self, pairs: &[u32; LANES], high: bool) -> Self::F32 {
        pairs.map(|pair| f32::from_bits(if high { pair & 0xffff_0000 } else { pair << 16 }))
    }

    fn to_array(self, vector: Self::F32) -> [f32; LANES] {
        vector
    }

    fn shift_into_exponent(self, vector: Self::F32) -> Self::F32 {
        vector.map(|lane| f32::from_bits(lane.to_bits() << 23))
    }

    fn load_quads(self, weights: &[[u8; 4]; LANES]) -> Self::Quads {
        *weights
    }

    fn start_dots(self, offset: i32) -> Self::I32 {
        [offset; LANES]
    }

    fn dot(self, sum: Self::I32, weights: Self::Quads, inputs: &[i8; 4]) -> Self::I32 {
        from_fn(|lane| {
            let products = weights[lane].iter().zip(inputs);
            sum[lane] + products.map(|(&w, &x)| i32::from(w) * i32::from(x)).sum::<i32>()
        })
    }

    fn to_f32(self, vector: Self::I32) -> Self::F32 {
        vector.map(|lane| lane as f32)
    }

    fn load_bits(self, bytes: &[[u8; 4]; LANES], right: u32, mask: u8) -> Self::Quads {
        bytes.map(|quad| quad.map(|byte| byte >> right & mask))
    }

    fn or(self, a: Self::Quads, b: Self::Quads) -> Self::Quads {
        from_fn(|lane| from_fn(|byte| a[lane][byte] | b[lane][byte]))
    }

    fn look_up(self, weights: &[u8; 16], codes: Self::Quads) -> Self::Quads {
        codes.map(|quad| quad.map(|code| weights[usize::from(code & 15)]))
    }

    fn prefetch_to_l1(self, _address: *const u8) {}

    fn prefetch_to_l2(self, _address: *const u8) {}
}
