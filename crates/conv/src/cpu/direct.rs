//! The direct algorithm: a matrix product whose lanes span neighbouring outputs.
//!
//! A block of each input channel is copied into a few planes, padded and with the stride taken out.
//! Within those, each tap's pixels for all outputs lie in one row, at an offset of the tap's own.
//! So the product reads the im2col matrix, and nobody builds it.

use cpu_kernels::Floats;
use cpu_kernels::convolution::{
    LANES, Offsets, Run, Span, TILE_ROWS, Upcoming, gather_planes, strip_vectors, tile_rows,
    weigh_planes,
};
use sched::Pool;

use super::blocks::BlockSize;
use super::cost::{Estimate, Machine, overlapped, runs};
use super::method::{Design, Method, Panels, Task};
use super::output::{Destination, Sums};
use super::{Algorithm, room_for_filters};
use crate::{Axis, Error, Layer, Shape};

const LONGEST_PANEL: usize = 16 * TILE_ROWS;

/// How the taps of one axis are spread over copies of the input.
#[derive(Clone, Copy, Debug)]
struct Copies {
    axis: Axis,
    /// Tap `t` reads copy `t % count`.
    count: usize,
    /// Each further tap of a copy reads it so many pixels further on.
    shift: usize,
}

impl Copies {
    /// Taps share a copy wherever they can, which then needs a margin. Or each has its own.
    fn choices(axis: Axis) -> Vec<Self> {
        let own = Self { axis, count: axis.taps, shift: 0 };
        let period = (1..axis.taps).find(|taps| (taps * axis.dilation).is_multiple_of(axis.stride));
        let shared =
            period.map(|count| Self { axis, count, shift: count * axis.dilation / axis.stride });
        shared.filter(|_| !axis.is_sparse()).into_iter().chain([own]).collect()
    }

    fn offset(self, tap: usize) -> usize {
        tap / self.count * self.shift
    }

    /// The pixels that a copy has for so many outputs.
    fn len(self, outputs: usize) -> usize {
        outputs + self.offset(self.axis.taps - 1)
    }

    fn span(self, copy: usize, first_output: usize, len: usize) -> Span {
        Span { first: self.axis.position(first_output, copy), step: self.axis.stride, len }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Direct {
    shape: Shape,
    algorithm: Algorithm,
    copies: [Copies; 2],
    /// Blocks are a whole number of register tiles wide.
    strip: usize,
}

pub(super) fn designs(shape: &Shape, machine: &Machine) -> Vec<Direct> {
    let [down, across] = shape.axes();
    let strip = strip_vectors(machine.isa) * LANES;
    let design = |algorithm, copies| Direct { shape: *shape, algorithm, copies, strip };
    let mut designs = Vec::new();
    if shape.is_pointwise() {
        // Rows mean nothing here, so a plane is one long row.
        let of_len = |len| Copies::choices(Axis { input: len, output: len, ..across })[0];
        designs.push(design(Algorithm::Pointwise, [of_len(1), of_len(down.input * across.input)]));
    }
    for down in Copies::choices(down) {
        designs.extend(
            Copies::choices(across).iter().map(|&across| design(Algorithm::Direct, [down, across])),
        );
    }
    designs
}

/// Where things lie in the scratch, in floats: first the planes, then a panel's sums.
#[derive(Clone, Copy, Debug)]
struct Layout {
    row_pitch: usize,
    image_pitch: usize,
    plane_pitch: usize,
}

impl Layout {
    /// Whether a block's sums can go straight from the registers to the output.
    fn has_no_gaps(self, block: BlockSize) -> bool {
        let [rows, columns] = block.pixels;
        block.images == 1 && (rows == 1 || columns == self.row_pitch) && block.volume() >= LANES
    }

    /// The vectors from a block's first output to its last. Those in the margins are computed too.
    fn vectors(self, BlockSize { images, pixels }: BlockSize) -> usize {
        ((images - 1) * self.image_pitch + (pixels[0] - 1) * self.row_pitch + pixels[1])
            .div_ceil(LANES)
    }
}

impl Direct {
    fn layout(&self, block: BlockSize) -> Layout {
        let row_pitch = self.copies[1].len(block.pixels[1]);
        let image_pitch = self.copies[0].len(block.pixels[0]).saturating_mul(row_pitch);
        // With a vector to overshoot into. An odd number spreads the planes over the cache's sets.
        let vectors = (image_pitch.saturating_mul(block.images).div_ceil(LANES) + 1) | 1;
        Layout { row_pitch, image_pitch, plane_pitch: vectors.saturating_mul(LANES) }
    }

    /// They are ordered by channel, then by the copies of each axis.
    fn planes(&self) -> usize {
        self.shape.group_channels() * self.copies[0].count * self.copies[1].count
    }

    fn offsets(&self, layout: Layout) -> Offsets {
        let [down, across] = self.copies;
        let offset = |term: usize| {
            let (column, rest) = (term % across.axis.taps, term / across.axis.taps);
            let (row, channel) = (rest % down.axis.taps, rest / down.axis.taps);
            let plane =
                (channel * down.count + row % down.count) * across.count + column % across.count;
            plane * layout.plane_pitch + down.offset(row) * layout.row_pitch + across.offset(column)
        };
        (0..self.shape.depth()).map(offset).collect()
    }
}

impl Design for Direct {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn axes(&self) -> [Axis; 2] {
        self.copies.map(|copies| copies.axis)
    }

    fn steps(&self) -> [usize; 2] {
        [1, self.strip]
    }

    fn filters(&self) -> Panels {
        let group_len = self.shape.group_filters();
        // A long panel uses each strip of input often. A short one writes few streams at once,
        // which counts for more where the strips are wide and the sums are short.
        let longest = match (self.strip, self.shape.depth()) {
            (LANES, _) => LONGEST_PANEL,
            (_, 65..) => LONGEST_PANEL / 2,
            _ => LONGEST_PANEL / 4,
        };
        let len = group_len.div_ceil(group_len.div_ceil(longest)).next_multiple_of(TILE_ROWS);
        Panels::of(&self.shape, len.min(group_len))
    }

    fn scratch_len(&self, block: BlockSize) -> usize {
        self.layout(block).plane_pitch.saturating_mul(self.planes() + self.filters().len)
    }

    fn estimate(&self, machine: &Machine, block: BlockSize) -> Estimate {
        let [down, across] = self.copies;
        let (layout, panels) = (self.layout(block), self.filters());
        let (channels, planes) = (self.shape.group_channels() as f64, self.planes() as f64);
        let (rows, images) = (down.len(block.pixels[0]), block.images as f64);
        let staged = planes * layout.plane_pitch as f64;

        let is_seamless =
            down.axis.stride == 1 && across.axis.taps == 1 && across.axis.padding == 0;
        let (copied, len) =
            runs(rows, layout.row_pitch, if is_seamless { across.axis.output } else { usize::MAX });
        let copying = planes * images * machine.gathering(copied, len, across.axis.stride);
        let (read, len) =
            runs(rows * down.axis.stride, layout.row_pitch * across.axis.stride, across.axis.input);
        let stage = copying
            + machine.tensor_runs(channels * images * read, len)
            + machine.traffic(staged / LANES as f64, staged);

        let (vectors, depth) = (layout.vectors(block), self.shape.depth());
        let arithmetic = match panels.len {
            // So few filters are bound by their loads.
            1 | 2 => {
                machine.arithmetic(vectors as f64 * depth as f64 * (1.0 + 0.6 * panels.len as f64))
                    * panels.in_group() as f64
            }
            _ => machine.product(panels.group_len, depth, vectors),
        };
        let weights = panels.group_len as f64 * depth as f64;
        // The next block's input is fetched meanwhile, and the outputs pass through.
        let in_use = staged + self.scratch_len(block) as f64;
        let traffic = machine.traffic(panels.in_group() as f64 * planes * vectors as f64, in_use)
            + machine.traffic(weights / LANES as f64, weights * panels.groups() as f64 + staged);
        let [rows, columns] = block.pixels;
        let is_seamless = columns == layout.row_pitch && columns == across.axis.output;
        let (runs, len) = if is_seamless { (1, rows * columns) } else { (rows, columns) };
        let finishing = match layout.has_no_gaps(block) && runs == 1 {
            true => 0.0,
            false => machine.finishing(panels.group_len as f64 * images * runs as f64, len),
        };
        Estimate { stage, compute: overlapped(arithmetic, traffic) + finishing }
    }

    fn prepare(
        &self,
        layer: &Layer,
        block: BlockSize,
        machine: &Machine,
        _: &mut Pool,
    ) -> Result<Box<dyn Method>, Error> {
        let mut weights = room_for_filters(layer.filters().len(), machine.options)?;
        for panel in self.filters().iter() {
            for rows in tile_rows(panel.len()) {
                let first = panel.start + rows.start;
                let packed = &mut weights[first * self.shape.depth()..];
                for row in 0..rows.len() {
                    let places = packed[row..].iter_mut().step_by(rows.len());
                    places
                        .zip(layer.filter(first + row))
                        .for_each(|(place, &weight)| *place = weight);
                }
            }
        }
        let layout = self.layout(block);
        Ok(Box::new(Packed { design: *self, layout, offsets: self.offsets(layout), weights }))
    }
}

#[derive(Debug)]
struct Packed {
    design: Direct,
    layout: Layout,
    offsets: Offsets,
    /// For each panel and each term, one weight of each filter.
    weights: Floats,
}

impl Method for Packed {
    fn stage(&self, Task { isa, block, group, input, scratch, .. }: Task) {
        let [down, across] = self.design.copies;
        let Layout { row_pitch, image_pitch, plane_pitch } = self.layout;
        let [rows, columns] = &block.pixels;
        let (channels, copies) = (self.design.shape.group_channels(), down.count * across.count);
        let channels = group * channels..(group + 1) * channels;
        for (index, image) in block.images.clone().enumerate() {
            let planes =
                input.planes(image, channels.clone(), [down.axis.input, across.axis.input]);
            for copy in 0..copies {
                let window = [
                    down.span(copy / across.count, rows.start, down.len(rows.len())),
                    across.span(copy % across.count, columns.start, row_pitch),
                ];
                let target =
                    &mut scratch.as_flattened_mut()[copy * plane_pitch + index * image_pitch..];
                gather_planes(isa, planes, window, target, copies * plane_pitch);
            }
        }
    }

    fn compute(&self, task: Task, mut destination: Destination, upcoming: &mut Upcoming) -> bool {
        let Layout { row_pitch, image_pitch, plane_pitch } = self.layout;
        let (size, filters, depth) =
            (task.block.size(), destination.filters(), self.design.shape.depth());
        let (planes, sums) = task.scratch.split_at_mut(self.design.planes() * plane_pitch / LANES);
        let (planes, vectors) = (planes.as_flattened(), self.layout.vectors(size));
        let sums = &mut sums[..filters.len() * vectors];
        let weights = (&self.weights[filters.start * depth..filters.end * depth], &self.offsets);

        let is_written = match destination.whole_runs().filter(|_| self.layout.has_no_gaps(size)) {
            Some((each, floor)) => {
                let mut runs: [Run; LONGEST_PANEL] = std::array::from_fn(|_| Run::default());
                runs.iter_mut().zip(each).for_each(|(place, run)| *place = run);
                let runs = (&mut runs[..filters.len()], floor);
                weigh_planes(task.isa, weights, planes, sums, runs, upcoming);
                true
            }
            None => false,
        };
        if is_written {
            destination.bend(task.isa);
            return true;
        }
        destination.announce(upcoming);
        weigh_planes(task.isa, weights, planes, sums, (&mut [], 0.0), upcoming);
        let (values, filter_pitch) = (sums.as_flattened(), vectors * LANES);
        destination.write(task.isa, Sums { values, filter_pitch, image_pitch, row_pitch });
        true
    }
}
