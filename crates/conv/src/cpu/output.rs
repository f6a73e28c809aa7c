//! The output tensor, while many threads write their blocks into it.
#![expect(unsafe_code)]

use std::ops::Range;

use cpu_kernels::Isa;
use cpu_kernels::convolution::{Run, finish};
use sched::Disjoint;

use super::blocks::Block;
use crate::Activation;

/// A block's sums for some filters, with the floats from each filter, image and row to the next.
pub(super) struct Sums<'a> {
    pub values: &'a [f32],
    pub filter_pitch: usize,
    pub image_pitch: usize,
    pub row_pitch: usize,
}

pub(super) struct Output<'a> {
    values: Disjoint<'a, f32>,
    bias: &'a [f32],
    residual: Option<&'a [f32]>,
    floor: f32,
}

impl<'a> Output<'a> {
    pub fn new(
        values: &'a mut [f32],
        bias: &'a [f32],
        residual: Option<&'a [f32]>,
        activation: Activation,
    ) -> Self {
        Self { values: Disjoint::new(values), bias, residual, floor: activation.floor() }
    }

    /// Returns whether all the sums were finite.
    ///
    /// # Safety
    ///
    /// No other thread is writing any of these pixels for any of these filters.
    pub unsafe fn write(
        &self,
        isa: Isa,
        [height, width]: [usize; 2],
        block: &Block,
        filters: Range<usize>,
        sums: Sums,
    ) -> bool {
        let [rows, columns] = &block.pixels;
        let is_seamless = columns.len() == width && sums.row_pitch == width;
        let (runs, len) =
            if is_seamless { (1, rows.len() * width) } else { (rows.len(), columns.len()) };
        let mut all_finite = true;
        for (index, image) in block.images.clone().enumerate() {
            let corner = (image * self.bias.len() * height + rows.start) * width + columns.start;
            let (mut filter, mut run) = (0, 0);
            let next = || {
                let bias = *self.bias[filters.clone()].get(filter)?;
                let from =
                    filter * sums.filter_pitch + index * sums.image_pitch + run * sums.row_pitch;
                let to = corner + ((filters.start + filter) * height + run) * width;
                (filter, run) = if run + 1 == runs { (filter + 1, 0) } else { (filter, run + 1) };
                Some(Run {
                    sums: &sums.values[from..],
                    bias,
                    residual: self.residual.map(|residual| &residual[to..]),
                    // SAFETY: the caller vouches for other threads, and no two runs overlap.
                    output: unsafe { self.values.part(to..to + len) },
                })
            };
            all_finite &= finish(isa, std::iter::from_fn(next), self.floor);
        }
        all_finite
    }
}
