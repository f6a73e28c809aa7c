//! Four lanes in plain Rust, over Rust's own atomics.

use std::array::from_fn;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{Registers, SIDE, TOTALS, Totals};
use crate::simd::Portable;
use crate::simd::floats::Floats;

type Lanes = [f32; 4];

/// # Safety
///
/// As for [`Registers::load_shared`], for as long as the result lives.
unsafe fn cells<'a>(row: *mut f32, offset: usize) -> &'a [AtomicU32; 4] {
    // SAFETY: an `AtomicU32` is laid out as a float is.
    unsafe { &*row.byte_add(offset).cast() }
}

impl Floats<Portable> for f32 {
    fn splat(_: Portable, value: f32) -> f32 {
        value
    }

    fn add(_: Portable, a: f32, b: f32) -> f32 {
        a + b
    }

    fn sub(_: Portable, a: f32, b: f32) -> f32 {
        a - b
    }

    fn mul(_: Portable, a: f32, b: f32) -> f32 {
        a * b
    }

    fn div(_: Portable, a: f32, b: f32) -> f32 {
        a / b
    }

    /// Rounds twice: without the instruction, a fused operation is a slow library call.
    fn mul_add(_: Portable, a: f32, b: f32, c: f32) -> f32 {
        a * b + c
    }

    fn max(_: Portable, a: f32, b: f32) -> f32 {
        if a > b { a } else { b }
    }

    fn min(_: Portable, a: f32, b: f32) -> f32 {
        if a < b { a } else { b }
    }

    fn shift_into_exponent(_: Portable, a: f32) -> f32 {
        f32::from_bits(a.to_bits() << 23)
    }
}

impl Registers for Portable {
    type Register = Lanes;

    fn totals(self, registers: [Lanes; TOTALS]) -> Totals {
        from_fn(|at| registers.get(at).map_or(0.0, |[a, b, c, d]| (a + b) + (c + d)))
    }

    fn transpose(self, rows: [&[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] {
        from_fn(|column| from_fn(|row| rows[row][column]))
    }

    unsafe fn load_shared(self, row: *mut f32, offset: usize) -> Lanes {
        // SAFETY: the caller's duties are the same.
        unsafe { cells(row, offset) }.each_ref().map(|cell| f32::from_bits(cell.load(Relaxed)))
    }

    unsafe fn store_shared(self, row: *mut f32, offset: usize, value: Lanes) {
        // SAFETY: the caller's duties are the same.
        for (cell, lane) in unsafe { cells(row, offset) }.iter().zip(value) {
            cell.store(lane.to_bits(), Relaxed);
        }
    }

    fn prefetch_to_write(self, _row: *mut f32, _offset: usize) {}
}
