//! A convolution's kernel, and its weights as that takes them.
#![expect(unsafe_code)]

use conv::{Layer, Shape};

use crate::kernels::{Kernel, LANES, Launcher, Problem, Term, counted};
use crate::tiles::{F32_TILES, TF32_TILES, Tile};
use crate::transfer::constant;
use crate::{Error, Precision};
use cuda::Buffer;

/// A plan of [`CudaBackend`](crate::CudaBackend).
#[derive(Debug)]
pub struct CudaPlan {
    pub(crate) shape: Shape,
    pub(crate) kernel: Kernel,
    /// It does not change with the batch, so neither does the order of a sum.
    pub(crate) splits: usize,
    weights: Buffer,
    bias: Buffer,
    /// Of the matrix products.
    terms: Option<Buffer>,
    floor: f32,
}

pub(crate) fn choose(shape: &Shape, precision: Precision, multiprocessors: usize) -> Kernel {
    let group = [shape.group_channels(), shape.group_filters()];
    if shape.is_depthwise() {
        Kernel::Depthwise
    } else if shape.groups() > 1 && group.iter().any(|len| !len.is_multiple_of(LANES)) {
        Kernel::RaggedGroups
    } else if precision == Precision::Tf32 {
        Kernel::Tf32(Tile::best(&TF32_TILES, shape, multiprocessors))
    } else {
        Kernel::F32(Tile::best(&F32_TILES, shape, multiprocessors))
    }
}

impl CudaPlan {
    /// `kernel` is of the kind that [`choose`] gives.
    pub(crate) fn new(layer: &Layer, kernel: Kernel, launcher: &Launcher) -> Result<Self, Error> {
        let shape = *layer.shape();
        counted(shape.depth())?;
        let terms = kernel.tile().map(|tile| terms(&shape, tile));
        let mut bias = layer.bias();
        bias.resize(bias.len().next_multiple_of(LANES), 0.0);
        let multiprocessors = launcher.context.gpu().multiprocessors();
        Ok(Self {
            shape,
            kernel,
            splits: kernel.tile().map_or(1, |tile| tile.splits(&shape, multiprocessors).0),
            weights: constant(
                launcher,
                &packed(layer, kernel, terms.as_ref().map_or(0, Vec::len)),
            )?,
            bias: constant(launcher, &bias)?,
            terms: terms
                .map(|terms| constant(launcher, bytemuck::cast_slice(&terms)))
                .transpose()?,
            floor: layer.activation().floor(),
        })
    }

    /// # Safety
    ///
    /// The buffers have room for so many `images` of the plan's input and output.
    pub(crate) unsafe fn launch(
        &self,
        launcher: &mut Launcher,
        (input, residual, output): (&Buffer, Option<&Buffer>, &Buffer),
        images: usize,
    ) -> Result<(), Error> {
        let address = |buffer: Option<&Buffer>| {
            buffer.map_or(Ok(0), |buffer| buffer.address(&launcher.context))
        };
        let shapes =
            [self.shape.input(), self.shape.output()].map(|shape| shape.with_batch(images));
        let mut problem = Problem::new(shapes[0], shapes[1])?.with_window(self.shape.axes());
        (problem.input, problem.output) = (address(Some(input))?, address(Some(output))?);
        (problem.weights, problem.bias) =
            (address(Some(&self.weights))?, address(Some(&self.bias))?);
        (problem.residual, problem.terms) = (address(residual)?, address(self.terms.as_ref())?);
        problem.term_count =
            counted(self.terms.as_ref().map_or(0, |terms| terms.capacity() / LANES))?;
        (problem.groups, problem.floor) = (counted(self.shape.groups())?, self.floor);
        // SAFETY: the caller vouches for the tensors, and `new` has laid out the rest.
        unsafe { launcher.launch_in_splits(self.kernel, problem, self.splits) }
    }
}

/// For each quad of a group's channels, its taps; filled up to whole steps.
fn terms(shape: &Shape, tile: Tile) -> Vec<Term> {
    let [rows, columns] = shape.axes();
    let count = shape.group_channels().div_ceil(LANES) * rows.taps * columns.taps;
    let term = |index: usize| {
        let (quad, row) = (index / columns.taps / rows.taps, index / columns.taps % rows.taps);
        let (down, across) = (row * rows.dilation, index % columns.taps * columns.dilation);
        let offset = (quad * rows.input + down) * columns.input + across;
        Term {
            offset: if index < count { offset as i64 } else { -1 },
            down: down as u32,
            across: across as u32,
        }
    };
    (0..tile.steps(shape) * tile.terms).map(term).collect()
}

fn packed(layer: &Layer, kernel: Kernel, terms: usize) -> Vec<f32> {
    let (shape, filters) = (layer.shape(), layer.shape().output().channels);
    let (taps, group_filters) = (shape.depth() / shape.group_channels(), shape.group_filters());
    let len = match (kernel, kernel.tile()) {
        (_, Some(tile)) => {
            shape.groups() * group_filters.next_multiple_of(tile.filters) * terms * LANES
        }
        (Kernel::Depthwise, _) => filters.next_multiple_of(LANES) * taps,
        _ => return layer.filters().to_vec(),
    };
    let (mut packed, is_tf32) = (vec![0.0; len], matches!(kernel, Kernel::Tf32(_)));
    for (at, &weight) in layer.filters().iter().enumerate() {
        let (filter, channel, tap) = (at / shape.depth(), at % shape.depth() / taps, at % taps);
        let place = match kernel.tile() {
            Some(tile) => {
                let (group, own) = (filter / group_filters, filter % group_filters);
                let number = group * group_filters.div_ceil(tile.filters) + own / tile.filters;
                let term = number * terms + channel / LANES * taps + tap;
                let column = if is_tf32 { column_of(own) } else { own };
                (term * tile.filters + column % tile.filters) * LANES + channel % LANES
            }
            None => (filter / LANES * taps + tap) * LANES + filter % LANES,
        };
        packed[place] = if is_tf32 { to_tf32(weight) } else { weight };
    }
    packed
}

/// A lane of the tensor cores has two neighbouring columns in each eight. Two such pairs are to be a quad.
fn column_of(filter: usize) -> usize {
    filter / 16 * 16 + filter % 4 / 2 * 8 + filter % 16 / 4 * 2 + filter % 2
}

/// The nearest number with ten bits of mantissa. Tensor cores would cut the other bits off.
fn to_tf32(value: f32) -> f32 {
    if value.is_nan() { f32::NAN } else { f32::from_bits((value.to_bits() + 0x1000) & !0x1fff) }
}
