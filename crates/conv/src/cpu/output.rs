//! The output tensor, while many threads write their blocks into it.
#![expect(unsafe_code)]

use std::ops::Range;

use cpu_kernels::convolution::{
    LANES, Lanes, PixelRun, Run, Upcoming, finish, finish_pixels, scatter_pixels,
};
use cpu_kernels::{Curve, Isa};
use sched::Disjoint;

use super::Layout;
use super::blocks::{Block, BlockSize};
use crate::{Activation, TensorShape};

/// A block's sums for some filters, with the floats from each filter, image and row to the next.
pub(super) struct Sums<'a> {
    pub values: &'a [f32],
    pub filter_pitch: usize,
    pub image_pitch: usize,
    pub row_pitch: usize,
}

pub(super) struct Output<'a> {
    values: Disjoint<'a, f32>,
    /// Of the values, for prefetching alone.
    address: usize,
    bias: &'a [f32],
    residual: Option<&'a [f32]>,
    floor: f32,
    curve: Option<Curve>,
    layout: Layout,
}

impl<'a> Output<'a> {
    pub fn new(
        (values, layout): (&'a mut [f32], Layout),
        bias: &'a [f32],
        residual: Option<&'a [f32]>,
        (activation, curve): (Activation, Option<Curve>),
    ) -> Self {
        let (address, floor) = (values.as_ptr().addr(), activation.floor());
        Self { values: Disjoint::new(values), address, bias, residual, floor, curve, layout }
    }

    /// Adds the memory that writing these outputs will touch.
    pub fn announce(
        &self,
        [height, width]: [usize; 2],
        block: &Block,
        filters: Range<usize>,
        upcoming: &mut Upcoming,
    ) {
        let shape = TensorShape { batch: 1, channels: self.bias.len(), height, width };
        let values = std::ptr::without_provenance(self.address);
        for tensor in self.residual.map(<[f32]>::as_ptr).into_iter().chain([values]) {
            block.announce(tensor, (shape, self.layout), filters.clone(), upcoming);
        }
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

impl<'o> Destination<'o> {
    pub fn filters(&self) -> Range<usize> {
        self.filters.clone()
    }

    /// Adds the memory that it will touch. Where channels are last, the block before has done so.
    pub fn announce(&self, upcoming: &mut Upcoming) {
        if self.output.layout == Layout::ChannelsFirst {
            self.output.announce(self.extent, self.block, self.filters(), upcoming);
        }
    }

    /// Takes the block's `sums` for its `vector`th 16 filters, pixel by pixel and filled up to 16 of
    /// those. `spare` is as long. Returns whether all were finite.
    pub fn write_lanes(
        &mut self,
        isa: Isa,
        vector: usize,
        sums: &[Lanes],
        spare: &mut [Lanes],
    ) -> bool {
        let first = self.filters.start + vector * LANES;
        let own = Destination { filters: first..self.filters.end.min(first + LANES), ..*self };
        let [rows, columns] = self.block.size().pixels;
        if self.output.layout == Layout::ChannelsFirst {
            let (values, filter_pitch) = (spare.as_flattened_mut(), sums.len());
            scatter_pixels(isa, sums, values);
            let image_pitch = rows * columns;
            return own.write(isa, Sums { values, filter_pitch, image_pitch, row_pitch: columns });
        }
        let len = if columns == self.extent[1] { self.block.size().volume() } else { columns };
        let runs = sums[..self.block.size().volume()].chunks(len).enumerate();
        // SAFETY: the rows of a block that is narrower than its image each come once.
        finish_pixels(isa, runs.map(|(row, sums)| (sums, unsafe { own.pixel_run(row, len) })))
    }

    /// Its outputs in some of its `images`. Their channels are last, and their pixels consecutive.
    pub fn images(&mut self, images: Range<usize>) -> PixelRun<'_> {
        let size @ BlockSize { pixels: [rows, columns], .. } = self.block.size();
        assert!(images.end <= size.images && (columns == self.extent[1] || rows == 1));
        assert!(size.images == 1 || size.pixels == self.extent);
        // SAFETY: so the run has only pixels of this part, which stays borrowed.
        unsafe { self.pixel_run(images.start * rows, images.len() * rows * columns) }
    }

    /// # Safety
    ///
    /// As for [`Destination::run`].
    unsafe fn pixel_run(&self, row: usize, pixels: usize) -> PixelRun<'o> {
        let (Output { values, bias, residual, floor, curve, .. }, [height, width]) =
            (self.output, self.extent);
        let (Block { images, pixels: [rows, columns] }, pitch) = (self.block, bias.len());
        let pixel = (images.start * height + rows.start + row) * width + columns.start;
        let start = pixel * pitch + self.filters.start;
        let output = values.address_of(start..start + (pixels - 1) * pitch + self.filters.len());
        let addends = (&bias[self.filters()], residual.map(|residual| &residual[start..]));
        // SAFETY: the caller's duty, and that of whoever made this part.
        unsafe { PixelRun::new(output, [pixels, pitch], addends, (*floor, *curve)) }
    }

    /// Where channels are first. Returns whether all the sums were finite.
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
        self.bend(isa);
        all_finite
    }

    /// Gives any curve to the planes that have been written, in runs that are as long as can be.
    pub fn bend(self, isa: Isa) {
        let Some(curve) = self.output.curve else { return };
        let ([rows, columns], filters) = (self.block.size().pixels, self.filters.len());
        let (planes, runs, len) = match [rows == self.extent[0], columns == self.extent[1]] {
            [true, true] => (1, 1, filters * rows * columns),
            [false, true] => (filters, 1, rows * columns),
            _ => (filters, rows, columns),
        };
        for image in 0..self.block.images.len() {
            for (filter, row) in (0..planes).flat_map(|at| (0..runs).map(move |row| (at, row))) {
                // SAFETY: a run takes in further rows or planes only if this part has all of each.
                curve.apply(isa, unsafe { self.run([image, filter, row], len) }.output);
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
