//! Four lanes in plain Rust.

use std::array::from_fn;

use half::f16;

use super::{Column, Products};
use crate::simd::{LANES, Portable};

#[inline(always)]
fn four<T: Copy>(values: &[T], at: usize) -> [T; 4] {
    values.as_chunks().0[at % (values.len() / 4)]
}

impl Products for Portable {
    type Dots = [i32; 4];
    type Quads = [[u8; 4]; 4];

    fn load_f16(self, values: &Column<f16>, at: usize) -> [f32; 4] {
        four(values, at).map(f16::to_f32_const)
    }

    fn load_i8(self, values: &Column<i8>, at: usize) -> [f32; 4] {
        four(values, at).map(f32::from)
    }

    fn load_bf16(self, pairs: &[u32; LANES], at: usize) -> [f32; 4] {
        four(pairs, at).map(|pair| f32::from_bits(if at < 4 { pair << 16 } else { pair & !0xffff }))
    }

    fn load_quads(self, weights: &Column<[u8; 4]>, at: usize) -> Self::Quads {
        four(weights, at)
    }

    fn start_dots(self, offset: i32) -> Self::Dots {
        [offset; 4]
    }

    fn dot(self, sum: Self::Dots, weights: Self::Quads, inputs: &[i8; 4]) -> Self::Dots {
        from_fn(|lane| {
            let products = weights[lane].iter().zip(inputs);
            sum[lane] + products.map(|(&w, &x)| i32::from(w) * i32::from(x)).sum::<i32>()
        })
    }

    fn to_f32(self, sum: Self::Dots) -> [f32; 4] {
        sum.map(|lane| lane as f32)
    }

    fn load_bits(self, bytes: &Column<[u8; 4]>, at: usize, right: u32, mask: u8) -> Self::Quads {
        four(bytes, at).map(|quad| quad.map(|byte| byte >> right & mask))
    }

    fn or(self, a: Self::Quads, b: Self::Quads) -> Self::Quads {
        from_fn(|lane| from_fn(|byte| a[lane][byte] | b[lane][byte]))
    }

    fn look_up(self, weights: &[u8; 16], codes: Self::Quads) -> Self::Quads {
        codes.map(|quad| quad.map(|code| weights[usize::from(code & 15)]))
    }
}
