//! Winograd's minimal filtering for 3×3 filters, which takes a quarter of the multiplications.
//!
//! `shaders/winograd.glsl` has the method. Its 36 matrix products are one pointwise convolution with
//! a group for each point, on an image that is one row of tiles.

use std::fmt;
use std::ops::Range;

use conv::cpu_kernels::Isa;
use conv::cpu_kernels::convolution::{self, TileTransform};
use conv::{Axis, Geometry, Layer, Shape, TensorShape};

use super::VulkanBackend;
use super::direct::{Direct, Operands};
use super::kernels::{Kernel, THREADS, dispatch};
use super::passes::{Reach, Terms, passes};
use super::tensor::{LANES, Region, VulkanTensor, image_words};
use super::tuning::Tuning;
use vulkan::{Algorithm, Error, Sequence, Tensor};

const TAPS: usize = 3;
const OUTPUTS: usize = 4;
const SIDE: usize = OUTPUTS + TAPS - 1;
const POINTS: usize = SIDE * SIDE;

#[derive(Debug)]
pub(super) struct Winograd {
    shape: Shape,
    to_points: Algorithm,
    products: Direct,
    to_outputs: Algorithm,
    /// For the points of some tiles, and for their products.
    scratch: [Tensor; 2],
    flag: Tensor,
}

/// Of one image.
fn tiles(shape: &Shape) -> usize {
    let along = |axis: Axis| axis.output.div_ceil(OUTPUTS * axis.dilation) * axis.dilation;
    shape.axes().map(along).iter().product()
}

/// The products of as many tiles as go through at once, if the method applies to `shape`.
pub(super) fn products(shape: &Shape, tuning: &Tuning) -> Option<Shape> {
    let suits = |axis: &Axis| (axis.taps, axis.stride) == (TAPS, 1) && axis.dilation <= axis.output;
    let group = [shape.group_channels(), shape.group_filters()];
    let has_whole_quads = shape.groups() == 1 || group.iter().all(|len| len.is_multiple_of(LANES));
    // A tile must not straddle two parts of a tensor.
    let has_whole_images =
        image_words(shape.input()).max(image_words(shape.output())) <= tuning.part_words;
    if !(shape.axes().iter().all(suits) && has_whole_quads && has_whole_images) {
        return None;
    }
    let (groups, [channels, filters]) =
        (POINTS * shape.groups(), group.map(|len| len.next_multiple_of(LANES)));
    let room = tuning.part_words.min(tuning.chunk_words) / (groups * channels.max(filters));
    let tiles = room.min(shape.input().batch.max(1) * tiles(shape));
    let geometry = Geometry::default().with_groups(groups);
    Shape::new([1, groups * channels, 1, tiles], [groups * filters, channels, 1, 1], geometry).ok()
}

/// Whether it should beat the direct convolution. It does not with few channels, where moving the
/// points costs more than the products save, nor with few tiles, where reading the filters does.
pub(super) fn pays(shape: &Shape, products: &Shape, tuning: &Tuning) -> bool {
    let weights = |shape: &Shape| TensorShape::from(shape.filter()).values();
    let moving = |words: usize| (words / LANES * tuning.memory_cost) as f64;
    let points = products.input().values() + products.output().values();
    let pixels =
        products.input().values() + products.output().values() * OUTPUTS * OUTPUTS / POINTS;
    let round = tuning.work(products) + moving(2 * points + pixels + weights(products));
    let rounds = (shape.input().batch.max(1) * tiles(shape)) as f64 / products.input().width as f64;
    weights(products) <= tuning.chunk_words
        && rounds * round < tuning.work(shape) + moving(weights(shape))
}

/// The filters of the `products`, in KCRS order. Channels and filters that only fill up a quad get
/// zeros.
fn transformed(layer: &Layer, products: &Shape) -> Vec<f32> {
    let transform = TileTransform::winograd([SIDE; 2], [TAPS; 2]).expect("the CPU has this tile");
    let [rows, row_len, ..] = products.filter();
    let (mut weights, filters) = (vec![0.0; rows * row_len], rows / POINTS);
    let (mut taps, mut points) =
        ([convolution::Lanes::default(); TAPS * TAPS], [convolution::Lanes::default(); POINTS]);
    let isa = Isa::available().next().expect("plain Rust runs anywhere");
    let mut work = vec![convolution::Lanes::default(); transform.work_len()];
    for (index, filter) in layer.filters().chunks(layer.shape().depth()).enumerate() {
        for (piece, channels) in filter.chunks(convolution::LANES * taps.len()).enumerate() {
            for (at, &weight) in channels.iter().enumerate() {
                taps[at % (TAPS * TAPS)][at / (TAPS * TAPS)] = weight;
            }
            transform.filter(isa, &taps, &mut work, &mut points);
            let len = channels.len() / taps.len();
            for (point, lanes) in points.iter().enumerate() {
                let start = (point * filters + index) * row_len + piece * convolution::LANES;
                weights[start..][..len].copy_from_slice(&lanes[..len]);
            }
        }
    }
    weights
}

/// Gives one pass for each run of images that lies in one part of both tensors.
struct Images;

impl Terms for Images {
    fn within(&self, _: &Range<usize>, _: &Region) -> Range<usize> {
        0..1
    }

    fn most(&self) -> usize {
        1
    }
}

impl Winograd {
    pub fn new(
        layer: &Layer,
        products: Shape,
        backend: &mut VulkanBackend,
    ) -> Result<Self, conv::Error> {
        let dilation = layer.shape().geometry().dilation;
        Ok(Self {
            shape: *layer.shape(),
            to_points: backend.compile(Kernel::WinogradInput(dilation))?,
            products: Direct::new(&Layer::new(products, &transformed(layer, &products))?, backend)?,
            to_outputs: backend.compile(Kernel::WinogradOutput(dilation))?,
            scratch: backend.scratch(products.input().values().max(products.output().values()))?,
            flag: backend.device.tensor(1)?,
        })
    }

    /// Takes the bias and the activation from the layer's `direct` plan. Returns a word that is not
    /// zero afterwards if any result was NaN or infinite.
    pub fn record(
        &self,
        sequence: &mut Sequence,
        operands: Operands,
        direct: &Direct,
    ) -> Result<&Tensor, Error> {
        let Operands { input, residual, output, images } = operands;
        let (Self { scratch, flag, .. }, most) = (self, direct.most_workgroups);
        let (mut to_points, mut to_outputs) = (self.to_points.clone(), self.to_outputs.clone());
        let rows = [self.products.shape.input(), self.products.shape.output()];
        let mut is_first = true;
        for pass in passes((input, output), images, &Reach::of(&self.shape), &Images) {
            let (source, target) = (&input.parts[pass.source], &output.parts[pass.target]);
            let all_tiles = pass.images * tiles(&self.shape);
            for first in (0..all_tiles).step_by(rows[0].width) {
                let width = rows[0].width.min(all_tiles - first);
                let workgroups = |tensor: &VulkanTensor| {
                    [0..width.div_ceil(THREADS), 0..tensor.shape.channels.div_ceil(LANES), 0..1]
                };
                let mut constants = pass.constants;
                constants.terms = [first as u32, (first + width) as u32];
                constants.channels = [0, input.shape.channels as u32];
                constants.is_first = std::mem::take(&mut is_first).into();
                // What a shader does not use still has to be bound.
                let tensors = [source, &scratch[0], source, source, source, flag];
                dispatch(sequence, (&mut to_points, &tensors), constants, workgroups(input), most)?;

                let [points, products] = [0, 1].map(|at| {
                    VulkanTensor::within(&scratch[at], TensorShape { width, ..rows[at] })
                });
                let row = Operands { input: &points, residual: None, output: &products, images: 1 };
                self.products.record(sequence, row, None)?;

                (constants.is_first, constants.floor) = (1, direct.floor);
                constants.has_addend = residual.is_some().into();
                let addend = residual.map_or(source, |tensor| &tensor.parts[pass.target]);
                let tensors = [&scratch[1], target, source, &direct.bias, addend, flag];
                dispatch(
                    sequence,
                    (&mut to_outputs, &tensors),
                    constants,
                    workgroups(output),
                    most,
                )?;
            }
        }
        Ok(flag)
    }
}

impl fmt::Display for Winograd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Winograd {SIDE}×{SIDE}, then {}", self.products)
    }
}
