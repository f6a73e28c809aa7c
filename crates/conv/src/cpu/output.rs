//! The output tensor, while many threads write their blocks into it.
#![expect(unsafe_code)]

use std::ops::Range;

use cpu_kernels::Isa;
use cpu_kernels::convolution::{Run, Upcoming, finish};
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

/// Changes some outputs in place.
pub(super) type LastStep<'a> = &'a (dyn Fn(&mut [f32]) + Sync);

pub(super) struct Output<'a> {
    values: Disjoint<'a, f32>,
    /// Of the values, for prefetching alone.
    address: usize,
    bias: &'a [f32],
    residual: Option<&'a [f32]>,
    floor: f32,
    pub last_step: Option<LastStep<'a>>,
}

impl<'a> Output<'a> {
    pub fn new(
        values: &'a mut [f32],
        bias: &'a [f32],
        residual: Option<&'a [f32]>,
        activation: Activation,
    ) -> Self {
        let (address, floor) = (values.as_ptr().addr(), activation.floor());
        Self { values: Disjoint::new(values), address, bias, residual, floor, last_step: None }
    }

    /// # Safety
    ///
    /// While the result lives, no other has any of these pixels for any of these filters.
    pub unsafe fn part<'o>(
        &'o self,
        extent: [usize; 2],
        block: &'o Block,
        filters: Range<usize>,
    ) -> Destination<'o> {
        Destination { output: self, extent, block, filters }
    }
}

/// The outputs of one block for one panel of filters.
pub(super) struct Destination<'o> {
    output: &'o Output<'o>,
    extent: [usize; 2],
    block: &'o Block,
    filters: Range<usize>,
}

impl Destination<'_> {
    pub fn filters(&self) -> Range<usize> {
        self.filters.clone()
    }

    /// Adds the memory that [`Destination::write`] will touch.
    pub fn announce(&self, upcoming: &mut Upcoming) {
        let Output { address, bias, residual, .. } = *self.output;
        let image_len = bias.len() * self.extent[0] * self.extent[1];
        let values = std::ptr::without_provenance(address);
        for tensor in residual.map(<[f32]>::as_ptr).into_iter().chain([values]) {
            self.block.announce(tensor, image_len, self.extent, self.filters(), upcoming);
        }
    }

    /// Returns whether all the sums were finite.
    pub fn write(self, isa: Isa, sums: Sums) -> bool {
        let [rows, columns] = self.block.size().pixels;
        let is_seamless = columns == self.extent[1] && sums.row_pitch == columns;
        let (runs, len) = if is_seamless { (1, rows * columns) } else { (rows, columns) };
        let mut all_finite = true;
        for image in 0..self.block.images.len() {
            let (mut filter, mut row) = (0, 0);
            let runs = std::iter::from_fn(
                #[inline(always)]
                || {
                    if filter == self.filters.len() {
                        return None;
                    }
                    let from = filter * sums.filter_pitch
                        + image * sums.image_pitch
                        + row * sums.row_pitch;
                    // SAFETY: each comes once, and ends where the next row's begins at the latest.
                    let run = unsafe { self.run([image, filter, row], len) };
                    (filter, row) =
                        if row + 1 == runs { (filter + 1, 0) } else { (filter, row + 1) };
                    Some((&sums.values[from..], run))
                },
            );
            all_finite &= finish(isa, runs, self.output.floor);
        }
        all_finite
    }

    /// Gives what has been written to `step`, in runs that are as long as can be.
    pub fn revise(self, step: LastStep) {
        let ([rows, columns], filters) = (self.block.size().pixels, self.filters.len());
        let (planes, runs, len) = match [rows == self.extent[0], columns == self.extent[1]] {
            [true, true] => (1, 1, filters * rows * columns),
            [false, true] => (filters, 1, rows * columns),
            _ => (filters, rows, columns),
        };
        for image in 0..self.block.images.len() {
            for (filter, row) in (0..planes).flat_map(|at| (0..runs).map(move |row| (at, row))) {
                // SAFETY: a run takes in further rows or planes only if this part has all of each.
                step(unsafe { self.run([image, filter, row], len) }.output);
            }
        }
    }

    /// If the outputs of each filter lie in one row: those runs, and their floor.
    pub fn whole_runs(&mut self) -> Option<(impl Iterator<Item = Run<'_>>, f32)> {
        let size = self.block.size();
        let is_one_run =
            size.images == 1 && (size.pixels[0] == 1 || size.pixels[1] == self.extent[1]);
        let this = &*self;
        // SAFETY: each filter comes once, and `self` stays borrowed.
        let run = move |filter| unsafe { this.run([0, filter, 0], size.volume()) };
        is_one_run.then(|| ((0..this.filters.len()).map(run), this.output.floor))
    }

    /// The image, the filter and the row are counted from the first of this part.
    ///
    /// # Safety
    ///
    /// The run lies within this part, and overlaps no other that is in use.
    #[inline(always)]
    unsafe fn run(&self, [image, filter, row]: [usize; 3], len: usize) -> Run<'_> {
        let (Output { values, bias, residual, .. }, [height, width]) = (self.output, self.extent);
        let (Block { images, pixels: [rows, columns] }, filter) =
            (self.block, self.filters.start + filter);
        let plane = (images.start + image) * bias.len() + filter;
        let start = (plane * height + rows.start + row) * width + columns.start;
        Run {
            bias: bias[filter],
            residual: residual.map(|residual| &residual[start..]),
            // SAFETY: the caller's duty, and that of whoever made this part.
            output: unsafe { values.part(start..start + len) },
        }
    }
}
