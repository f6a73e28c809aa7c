//! Transformed filters, and a block's way through them.

use std::ops::Range;

use cpu_kernels::convolution::{
    LANES, Lanes, Planes, Span, TileGrid, Upcoming, gather_pixels, gather_planes, multiply_points,
};
use cpu_kernels::{Floats, Isa};
use sched::Pool;

use super::Transformed;
use crate::cpu::blocks::Block;
use crate::cpu::cost::Machine;
use crate::cpu::method::{Design, Method, Task};
use crate::cpu::output::Destination;
use crate::cpu::room_for_filters;
use crate::{Error, Layer};

#[derive(Debug)]
pub(super) struct Packed {
    design: Transformed,
    /// For each panel, each point, each vector of filters and each term.
    weights: Floats,
}

impl Transformed {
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
            for term in 0..self.depth() {
                let (channel, [phase_down, phase_across]) = self.term(term);
                for (at, tap) in taps.iter_mut().enumerate() {
                    let row = down.tap(phase_down, at / across.taps);
                    let column = across.tap(phase_across, at % across.taps);
                    *tap = [0.0; LANES];
                    if let Some((row, column)) = row.zip(column) {
                        let at = (channel * down.axis.taps + row) * across.axis.taps + column;
                        tap.iter_mut().zip(&lanes).for_each(|(lane, filter)| *lane = filter[at]);
                    }
                }
                self.transform.filter(isa, &taps, &mut work, &mut points);
                let places = packed[vector * self.depth() + term..].iter_mut().step_by(point_pitch);
                places.zip(&points).for_each(|(place, point)| *place = *point);
            }
        }
    }

    /// A term's channel in its group, and its phase on each axis.
    fn term(&self, term: usize) -> (usize, [usize; 2]) {
        // So many channels have a phase side by side.
        let (run, across) = (if self.is_dense() { LANES } else { 1 }, self.tilings[1].phases);
        let phase = term / run % self.phases();
        (term / run / self.phases() * run + term % run, [phase / across, phase % across])
    }

    /// Copies what `block` reads of up to 16 `terms` to a plane each.
    fn sort_into_phases<'a>(
        &self,
        isa: Isa,
        channels: Planes,
        terms: Range<usize>,
        block: &Block,
        values: &'a mut [f32],
    ) -> Planes<'a> {
        let extent = self.patch(block.size());
        let (plane_len, channel_len) =
            (extent[0] * extent[1], channels.extent[0] * channels.extent[1]);
        for (lane, term) in terms.clone().enumerate() {
            let (channel, phases) = self.term(term);
            let plane =
                Planes { values: &channels.values[channel * channel_len..], count: 1, ..channels };
            let window = [0, 1].map(|at| self.tilings[at].phase(phases[at], &block.pixels[at]));
            gather_planes(isa, plane, window, &mut values[lane * plane_len..], 0);
        }
        Planes { values, count: terms.len(), extent }
    }
}

impl Packed {
    pub fn new(
        design: Transformed,
        layer: &Layer,
        &Machine { isa, options, .. }: &Machine,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let mut weights = room_for_filters(design.weights() as usize, options)?;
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
    fn stage(&self, Task { isa, block, group, input, scratch, offsets }: Task) {
        let design = &self.design;
        let ([down, across], parts) = (design.tilings, design.parts(block.size()));
        let sizes = design.products(block.size(), design.panel);
        let (inputs, rest) = scratch.split_at_mut(parts.inputs);
        let (work, rest) = rest.split_at_mut(parts.work);
        let (patch, rest) = rest.split_at_mut(parts.patch);
        let phases = rest[..parts.phases].as_flattened_mut();

        // Which of the pixels within reach the patch has, and where those lie in its planes.
        let [(rows, down_span), (columns, across_span)] = [0, 1].map(|at| {
            let (tiling, outputs) = (design.tilings[at], &block.pixels[at]);
            let (pixels, origin) = match design.is_dense() {
                true => (tiling.axis.pixels_read(outputs), tiling.axis.position(outputs.start, 0)),
                false => (0..tiling.reach(outputs.len()), 0),
            };
            let span = Span { first: pixels.start as isize, step: 1, len: pixels.len() };
            (span.first - origin..pixels.end as isize - origin, span)
        });
        let ([height, width], [phases_down, phases_across]) =
            (block.size().pixels, design.patch_phases());
        down.input_offsets([phases_down, height], rows, across_span.len, &mut offsets[0]);
        across.input_offsets([phases_across, width], columns, 1, &mut offsets[1]);
        let lens = [offsets[0].len() / phases_down, offsets[1].len() / phases_across];

        let (first, extent) =
            (group * design.shape.group_channels(), [down.axis.input, across.axis.input]);
        let (in_a_patch, window) = (phases_down * phases_across, [down_span, across_span]);
        let all_lanes = sizes.depth / in_a_patch;
        for (number, lane) in (0..all_lanes).step_by(LANES).enumerate() {
            let lanes = lane..all_lanes.min(lane + LANES);
            for (index, image) in block.images.clone().enumerate() {
                if design.is_dense() {
                    input.gather(
                        isa,
                        (image, first + lanes.start..first + lanes.end),
                        window,
                        patch,
                    );
                } else {
                    let channels =
                        input.planes(image, first..first + design.shape.group_channels(), extent);
                    let planes =
                        design.sort_into_phases(isa, channels, lanes.clone(), block, phases);
                    gather_pixels(isa, planes, window, patch);
                }
                let tiles = sizes.tiles / block.images.len();
                let inputs = &mut inputs[number * in_a_patch * sizes.tiles + index * tiles..];
                if sizes.points == 1 && [down_span.len, across_span.len] == [height, width] {
                    // Every tile is one pixel of the patch, and its own transform.
                    inputs[..tiles].copy_from_slice(&patch[..tiles]);
                    continue;
                }
                patch[parts.patch - 1] = [0.0; LANES];
                for (phase, own) in grids([&offsets[0], &offsets[1]], lens).enumerate() {
                    let own = grids([own.rows, own.columns], [down.len, across.len]);
                    for (place, grid) in (phase * sizes.tiles..).zip(own) {
                        let points = (&mut inputs[place..], sizes.input_pitch());
                        design.transform.forward(isa, (patch, grid), work, points);
                    }
                }
            }
        }
    }

    fn compute(&self, task: Task, mut destination: Destination, upcoming: &mut Upcoming) -> bool {
        let Task { isa, block, group, scratch, offsets, .. } = task;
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
        multiply_points(isa, sizes, (inputs, weights), products, upcoming);

        let [height, width] = size.pixels;
        down.output_offsets(height, width, &mut offsets[0]);
        across.output_offsets(width, 1, &mut offsets[1]);
        let (len, mut all_finite) = (parts.pixels - 1, true);
        for vector in 0..sizes.vectors {
            let mut tile = 0;
            for image in 0..size.images {
                let pixels = &mut pixels[image * height * width..];
                for grid in grids([&offsets[0], &offsets[1]], [down.outputs(), across.outputs()]) {
                    let points = &products[tile * sizes.vectors + vector..];
                    design.transform.inverse(
                        isa,
                        (points, sizes.sum_pitch()),
                        work,
                        (pixels, grid),
                    );
                    tile += 1;
                }
            }
            all_finite &= destination.write_lanes(isa, vector, &pixels[..len], &mut planes[..len]);
        }
        all_finite
    }
}

/// Each run of row offsets with each run of column offsets.
fn grids([rows, columns]: [&[usize]; 2], lens: [usize; 2]) -> impl Iterator<Item = TileGrid<'_>> {
    rows.chunks(lens[0]).flat_map(move |rows| {
        columns.chunks(lens[1]).map(move |columns| TileGrid { rows, columns })
    })
}
