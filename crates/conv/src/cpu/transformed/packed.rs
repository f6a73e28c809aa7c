//! Transformed filters, and a block's way through them.

use std::ops::Range;

use cpu_kernels::convolution::{
    LANES, Lanes, TileGrid, Upcoming, gather_pixels, multiply_points, scatter_pixels,
};
use cpu_kernels::{Floats, Isa};
use sched::Pool;

use super::Transformed;
use crate::cpu::method::{Design, Input, Method, Task};
use crate::cpu::output::{Destination, Sums};
use crate::cpu::zeroed;
use crate::{Error, Layer};

#[derive(Debug)]
pub(super) struct Packed {
    design: Transformed,
    /// For each panel, each point, each vector of filters and each term.
    weights: Floats,
}

impl Transformed {
    /// The group's channels, 16 at a time.
    fn channel_vectors(&self) -> impl Iterator<Item = Range<usize>> {
        let channels = self.shape.group_channels();
        (0..channels).step_by(LANES).map(move |first| first..channels.min(first + LANES))
    }

    /// Where a sum has the first of `channels` in `phase`.
    fn term(&self, channels: &Range<usize>, phase: usize) -> usize {
        channels.start * self.phases() + phase * channels.len()
    }

    /// The vectors of weights for one vector of filters.
    fn vector_len(&self) -> usize {
        self.transform.points() * self.depth()
    }

    fn pack_panel(&self, layer: &Layer, isa: Isa, filters: Range<usize>, packed: &mut [Lanes]) {
        let [down, across] = self.tilings;
        let mut work = vec![[0.0; LANES]; self.transform.work_len()];
        let mut points = vec![[0.0; LANES]; self.transform.points()];
        let mut taps = vec![[0.0; LANES]; down.taps * across.taps];
        let point_pitch = packed.len() / points.len();
        for (vector, first) in filters.clone().step_by(LANES).enumerate() {
            let lanes = Vec::from_iter((first..filters.end).take(LANES).map(|at| layer.filter(at)));
            for channels in self.channel_vectors() {
                for index in 0..self.phases() * channels.len() {
                    let (phase, channel) =
                        (index / channels.len(), channels.start + index % channels.len());
                    for (at, tap) in taps.iter_mut().enumerate() {
                        let row = down.tap(phase / across.phases, at / across.taps);
                        let column = across.tap(phase % across.phases, at % across.taps);
                        *tap = [0.0; LANES];
                        if let Some((row, column)) = row.zip(column) {
                            let at = (channel * down.axis.taps + row) * across.axis.taps + column;
                            tap.iter_mut()
                                .zip(&lanes)
                                .for_each(|(lane, filter)| *lane = filter[at]);
                        }
                    }
                    self.transform.filter(isa, &taps, &mut work, &mut points);
                    let first = vector * self.depth() + self.term(&channels, 0) + index;
                    let places = packed[first..].iter_mut().step_by(point_pitch);
                    places.zip(&points).for_each(|(place, point)| *place = *point);
                }
            }
        }
    }
}

impl Packed {
    pub fn new(
        design: Transformed,
        layer: &Layer,
        isa: Isa,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let mut weights = zeroed(design.weights() as usize)?;
        let mut rest: &mut [Lanes] = weights.as_chunks_mut().0;
        let panels = design.filters().iter().map_while(|filters| {
            let len = filters.len().div_ceil(LANES) * design.vector_len();
            Some((filters, rest.split_off_mut(..len)?))
        });
        pool.map(panels, |(filters, packed)| design.pack_panel(layer, isa, filters, packed));
        Ok(Self { design, weights })
    }
}

impl Method for Packed {
    fn stage(&self, Task { isa, block, group, scratch, offsets }: Task, input: Input) {
        let design = &self.design;
        let ([down, across], parts) = (design.tilings, design.parts(block.size()));
        let sizes = design.products(block.size(), design.panel);
        let (inputs, rest) = scratch.split_at_mut(parts.inputs);
        let (work, rest) = rest.split_at_mut(parts.work);
        let (inputs, patch) = (inputs.as_flattened_mut(), &mut rest[..parts.patch]);

        let window = [down.patch(&block.pixels[0]), across.patch(&block.pixels[1])];
        down.input_offsets(&block.pixels[0], window[1].len, &mut offsets[0]);
        across.input_offsets(&block.pixels[1], 1, &mut offsets[1]);
        let first = group * design.shape.group_channels();
        // In this order, whatever a partly used vector spills is overwritten later, or not read.
        for channels in design.channel_vectors() {
            let mut tile = 0;
            for image in block.images.clone() {
                let extent = [down.axis.input, across.axis.input];
                let planes =
                    input.planes(image, first + channels.start..first + channels.end, extent);
                gather_pixels(isa, planes, window, patch);
                patch[parts.patch - 1] = [0.0; LANES];
                for rows in offsets[0].chunks_exact(down.phases * down.len) {
                    for columns in offsets[1].chunks_exact(across.phases * across.len) {
                        let grids = grids([rows, columns], [down.len, across.len]);
                        for (phase, grid) in grids.enumerate() {
                            let points = &mut inputs
                                [tile * sizes.tile_pitch + design.term(&channels, phase)..];
                            design.transform.forward(
                                isa,
                                (patch, grid),
                                work,
                                (points, sizes.input_pitch),
                            );
                        }
                        tile += 1;
                    }
                }
            }
        }
    }

    fn compute(&self, task: Task, destination: Destination, upcoming: &mut Upcoming) -> bool {
        let Task { isa, block, group, scratch, offsets } = task;
        let (design, size, filters) = (&self.design, block.size(), destination.filters());
        let ([down, across], parts) = (design.tilings, design.parts(size));
        let (inputs, rest) = scratch.split_at_mut(parts.inputs);
        let (work, rest) = rest.split_at_mut(parts.work);
        let (products, rest) = rest.split_at_mut(parts.products);
        let (pixels, planes) = rest.split_at_mut(parts.pixels);

        let sizes = design.products(size, filters.len().div_ceil(LANES));
        let earlier =
            group * design.vectors() + filters.start % design.shape.group_filters() / LANES;
        let weights = &self.weights.as_chunks().0[earlier * design.vector_len()..];
        destination.announce(upcoming);
        multiply_points(isa, sizes, inputs.as_flattened(), weights, products, upcoming);

        let [height, width] = size.pixels;
        down.output_offsets(height, width, &mut offsets[0]);
        across.output_offsets(width, 1, &mut offsets[1]);
        let filter_pitch = parts.pixels - 1;
        for vector in 0..sizes.vectors {
            let mut tile = 0;
            for image in 0..size.images {
                let pixels = &mut pixels[image * height * width..];
                for grid in grids([&offsets[0], &offsets[1]], [down.outputs(), across.outputs()]) {
                    let points = &products[tile * sizes.vectors + vector..];
                    design.transform.inverse(isa, (points, sizes.sum_pitch), work, (pixels, grid));
                    tile += 1;
                }
            }
            let planes = planes[vector * filter_pitch..].as_flattened_mut();
            scatter_pixels(isa, &pixels[..filter_pitch], planes);
        }
        let (values, image_pitch) = (planes.as_flattened(), height * width);
        destination.write(isa, Sums { values, filter_pitch, image_pitch, row_pitch: width })
    }
}

/// Each run of row offsets with each run of column offsets.
fn grids([rows, columns]: [&[usize]; 2], lens: [usize; 2]) -> impl Iterator<Item = TileGrid<'_>> {
    rows.chunks(lens[0]).flat_map(move |rows| {
        columns.chunks(lens[1]).map(move |columns| TileGrid { rows, columns })
    })
}
