//! A direct convolution's shader and weights, and its passes.

use std::fmt;
use std::ops::Range;

use conv::{Layer, Shape};

use super::VulkanBackend;
use super::kernels::{DEPTHWISE_PIXELS, Groups, Kernel, THREADS, dispatch};
use super::passes::{Pass, Reach, Terms, passes};
use super::tensor::{LANES, Region, VulkanTensor};
use super::tile::Tile;
use super::tuning::Tuning;
use vulkan::{Algorithm, Error, Sequence, Tensor};

#[derive(Debug)]
pub(super) struct Direct {
    pub shape: Shape,
    kernel: Kernel,
    algorithm: Algorithm,
    layout: Weights,
    /// Each has whole rows.
    weights: Vec<Tensor>,
    pub bias: Tensor,
    pub floor: f32,
    pub most_workgroups: [usize; 3],
}

/// The first so many `images` of these tensors.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub input: &'a VulkanTensor,
    pub residual: Option<&'a VulkanTensor>,
    pub output: &'a VulkanTensor,
    pub images: usize,
}

/// The weights come in *rows*, each of which gives one quad of outputs.
#[derive(Clone, Copy, Debug)]
struct Weights {
    /// `None` for the depthwise shader, which takes all channels as one group.
    tile: Option<Tile>,
    group_channels: usize,
    group_filters: usize,
    taps: usize,
    rows_in_part: usize,
    most_terms: usize,
}

fn choose(shape: &Shape, tuning: &Tuning) -> Kernel {
    let groups = Groups {
        count: shape.groups(),
        channels: shape.group_channels(),
        filters: shape.group_filters(),
    };
    if shape.is_depthwise() {
        Kernel::Depthwise(shape.axes())
    } else if shape.is_pointwise() {
        Kernel::Pointwise(groups, tuning.tile(shape))
    } else {
        Kernel::ImplicitGemm(shape.axes(), groups, tuning.tile(shape))
    }
}

impl Weights {
    fn group_rows(&self) -> usize {
        self.group_filters.div_ceil(LANES)
    }

    /// The row that has `filter`.
    fn row(&self, filter: usize) -> usize {
        filter / self.group_filters * self.group_rows() + filter % self.group_filters / LANES
    }

    fn row_words(&self) -> usize {
        let channels =
            if self.tile.is_some() { self.group_channels.next_multiple_of(LANES) } else { 1 };
        channels * self.taps * LANES
    }

    /// `row` starts as zeros.
    fn pack(&self, layer: &Layer, index: usize, row: &mut [f32]) {
        let (group, first) = (index / self.group_rows(), index % self.group_rows() * LANES);
        let filters =
            layer.filters().chunks(layer.shape().depth()).skip(group * self.group_filters + first);
        for (lane, filter) in filters.take(LANES.min(self.group_filters - first)).enumerate() {
            for (channel, taps) in filter.chunks(self.taps).enumerate() {
                for (tap, &weight) in taps.iter().enumerate() {
                    let quad = match self.tile {
                        Some(_) => (channel / LANES * self.taps + tap) * LANES + channel % LANES,
                        None => tap,
                    };
                    row[quad * LANES + lane] = weight;
                }
            }
        }
    }

    fn workgroups(&self, pass: &Pass) -> [Range<usize>; 3] {
        let (first, last) = (pass.channels.start, pass.channels.end - 1);
        let groups = first / self.group_filters..last / self.group_filters + 1;
        let rows = match groups.len() {
            1 => [first, last].map(|filter| filter % self.group_filters / LANES),
            _ => [0, self.group_rows() - 1],
        };
        let (pixels, height) =
            self.tile.map_or((THREADS * DEPTHWISE_PIXELS, 1), |tile| (tile.pixels(), tile.rows()));
        [0..pass.pixels.div_ceil(pixels), rows[0] / height..rows[1] / height + 1, groups]
    }
}

impl Terms for Weights {
    fn weights_part(&self, channel: usize) -> usize {
        self.row(channel) / self.rows_in_part
    }

    fn within(&self, channels: &Range<usize>, [_, quads, ..]: &Region) -> Range<usize> {
        let (group, mut own) = (channels.start / self.group_filters, 0..self.group_channels);
        if self.tile.is_some() && group == (channels.end - 1) / self.group_filters {
            let within_group =
                |quad: usize| (quad * LANES).saturating_sub(group * self.group_channels);
            own = within_group(quads.start)..within_group(quads.end).min(self.group_channels);
        }
        own.start / LANES * self.taps..own.end.div_ceil(LANES) * self.taps
    }

    fn most(&self) -> usize {
        self.most_terms
    }
}

impl Direct {
    /// Waits until the weights are on the device.
    pub fn new(layer: &Layer, backend: &mut VulkanBackend) -> Result<Self, Error> {
        let (shape, filters) = (*layer.shape(), layer.shape().output().channels);
        let kernel = choose(&shape, &backend.tuning);
        let algorithm = backend.compile(kernel)?;
        let VulkanBackend { device, tuning, .. } = backend;
        let tile = match kernel {
            Kernel::ImplicitGemm(.., tile) | Kernel::Pointwise(_, tile) => Some(tile),
            _ => None,
        };
        let mut layout = Weights {
            tile,
            group_channels: shape.group_channels(),
            group_filters: if tile.is_some() { shape.group_filters() } else { filters },
            taps: shape.depth() / shape.group_channels(),
            rows_in_part: 1,
            most_terms: tuning.terms,
        };
        let (rows, row_words) = (layout.row(filters - 1) + 1, layout.row_words());
        layout.rows_in_part = (tuning.part_words / row_words).max(1);

        let upload = |values: &[f32]| {
            let (tensor, mut sequence) = (device.tensor(values.len())?, device.sequence());
            sequence.upload(values, &tensor)?;
            sequence.run().map(|_| tensor)
        };
        let part = |first: usize| {
            let mut packed = vec![0.0; layout.rows_in_part.min(rows - first) * row_words];
            for (index, row) in (first..).zip(packed.chunks_mut(row_words)) {
                layout.pack(layer, index, row);
            }
            upload(&packed)
        };
        let weights = (0..rows).step_by(layout.rows_in_part).map(part).collect::<Result<_, _>>()?;
        let mut bias = vec![0.0; rows * LANES];
        for (filter, value) in layer.bias().into_iter().enumerate() {
            bias[layout.row(filter) * LANES + filter % layout.group_filters % LANES] = value;
        }
        let (bias, floor) = (upload(&bias)?, layer.activation().floor());
        Ok(Self {
            shape,
            kernel,
            algorithm,
            layout,
            weights,
            bias,
            floor,
            most_workgroups: tuning.workgroups,
        })
    }

    /// With a `flag`, an implicit GEMM does nothing unless that word is set.
    pub fn record(
        &self,
        sequence: &mut Sequence,
        Operands { input, residual, output, images }: Operands,
        flag: Option<&Tensor>,
    ) -> Result<(), Error> {
        let mut algorithm = self.algorithm.clone();
        for mut pass in passes((input, output), images, &Reach::of(&self.shape), &self.layout) {
            let part = self.layout.weights_part(pass.channels.start);
            let (source, weights) = (&input.parts[pass.source], &self.weights[part]);
            let rows = [part * self.layout.rows_in_part, weights.words() / self.layout.row_words()];
            pass.constants.rows = rows.map(|number| number as u32);
            pass.constants.floor = if pass.is_last { self.floor } else { f32::NEG_INFINITY };
            let addend = if pass.is_first { residual } else { Some(output) };
            pass.constants.has_addend = addend.is_some().into();
            // Without one, something still has to be bound.
            let addend = addend.map_or(source, |tensor| &tensor.parts[pass.target]);
            pass.constants.waits_for_flag = flag.is_some().into();
            let mut tensors = vec![source, &output.parts[pass.target], weights, &self.bias, addend];
            if let Kernel::ImplicitGemm(..) = self.kernel {
                tensors.push(flag.unwrap_or(source));
            }
            let workgroups = self.layout.workgroups(&pass);
            dispatch(
                sequence,
                (&mut algorithm, &tensors),
                pass.constants,
                workgroups,
                self.most_workgroups,
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, tile) = match self.kernel {
            Kernel::ImplicitGemm(.., tile) => ("implicit GEMM", tile),
            Kernel::Pointwise(_, tile) => ("pointwise", tile),
            _ => return f.write_str("depthwise"),
        };
        write!(f, "{name} on tiles of {} pixels by {} filters", tile.pixels(), tile.rows() * LANES)
    }
}
