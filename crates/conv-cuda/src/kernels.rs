//! The kernels of `kernels/`, and what they are told.
#![expect(unsafe_code)]

use std::sync::Arc;

use conv::{Axis, TensorShape};
use cuda::{Context, SplitRoom, Splits, Stream};

use crate::Error;
use crate::tiles::Tile;

pub(crate) const LANES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernel {
    F32(Tile),
    Tf32(Tile),
    Depthwise,
    RaggedGroups,
    MaxPool,
    AveragePool,
    ToQuads,
    FromQuads,
}

impl Kernel {
    pub fn name(self) -> String {
        match self {
            Self::F32(tile) => format!("f32_{tile}"),
            Self::Tf32(tile) => format!("tf32_{tile}"),
            Self::Depthwise => "depthwise".into(),
            Self::RaggedGroups => "ragged_groups".into(),
            Self::MaxPool => "max_pool".into(),
            Self::AveragePool => "average_pool".into(),
            Self::ToQuads => "to_quads".into(),
            Self::FromQuads => "from_quads".into(),
        }
    }

    pub fn tile(self) -> Option<Tile> {
        match self {
            Self::F32(tile) | Self::Tf32(tile) => Some(tile),
            _ => None,
        }
    }

    fn load(self, context: &Arc<Context>) -> Result<cuda::Kernel, Error> {
        let (ptx, shared_bytes) = match self {
            Self::F32(_) => (include_str!("../ptx/f32.ptx"), 0),
            Self::Tf32(tile) => (include_str!("../ptx/tf32.ptx"), tile.staged_bytes()),
            _ => (include_str!("../ptx/per_quad.ptx"), 0),
        };
        cuda::Kernel::load(
            context,
            ptx,
            &self.name(),
            [self.threads(), shared_bytes].map(|it| it as u32),
        )
    }

    fn threads(self) -> usize {
        match self {
            Self::F32(tile) | Self::Tf32(tile) => tile.threads,
            Self::AveragePool => 64,
            _ => 256,
        }
    }

    /// Before any split.
    fn blocks(self, problem: &Problem) -> usize {
        let [filters, height, width] = problem.output_size.map(|size| size as usize);
        let pixels = problem.images as usize * height * width;
        match self {
            Self::F32(tile) | Self::Tf32(tile) => {
                tile.count(pixels, filters, problem.groups as usize)
            }
            Self::AveragePool => pixels * filters.div_ceil(LANES),
            _ => (pixels * filters.div_ceil(LANES)).div_ceil(self.threads()),
        }
    }
}

/// `Term` in `kernels/problem.cuh`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Term {
    pub offset: i64,
    pub down: u32,
    pub across: u32,
}

/// `Problem` in `kernels/problem.cuh`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Problem {
    pub input: u64,
    pub output: u64,
    pub residual: u64,
    pub weights: u64,
    pub bias: u64,
    pub terms: u64,
    splits: Splits,
    images: u64,
    input_size: [u32; 3],
    output_size: [u32; 3],
    /// The taps, the strides, the paddings and the dilations.
    window: [[u32; 2]; 4],
    pub groups: u32,
    pub term_count: u32,
    pub floor: f32,
}

pub(crate) fn counted(number: usize) -> Result<u32, Error> {
    i32::try_from(number).map(i32::cast_unsigned).map_err(|_| Error::TooMany(number))
}

impl Problem {
    /// With no buffers yet.
    pub fn new(input: TensorShape, output: TensorShape) -> Result<Self, Error> {
        let size = |shape: TensorShape| {
            Ok([counted(shape.channels)?, counted(shape.height)?, counted(shape.width)?])
        };
        Ok(Self {
            images: input.batch as u64,
            input_size: size(input)?,
            output_size: size(output)?,
            ..Self::default()
        })
    }

    pub fn with_window(self, axes: [Axis; 2]) -> Self {
        let numbers: [fn(Axis) -> usize; 4] =
            [|axis| axis.taps, |axis| axis.stride, |axis| axis.padding, |axis| axis.dilation];
        Self { window: numbers.map(|number| axes.map(|axis| number(axis) as u32)), ..self }
    }
}

/// The stream that every kernel runs on, and the kernels, each compiled when it is first needed.
#[derive(Debug)]
pub(crate) struct Launcher {
    pub context: Arc<Context>,
    pub stream: Arc<Stream>,
    compiled: Vec<(Kernel, cuda::Kernel)>,
    split_room: SplitRoom,
}

impl Launcher {
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        let (stream, split_room) = (Stream::new(&context)?.into(), SplitRoom::new(&context));
        Ok(Self { context, stream, compiled: Vec::new(), split_room })
    }

    /// # Safety
    ///
    /// The problem's buffers are laid out as the kernel takes them, for the problem's sizes.
    pub unsafe fn launch(&mut self, kernel: Kernel, problem: Problem) -> Result<(), Error> {
        // SAFETY: the caller's duty.
        unsafe { self.launch_in_splits(kernel, problem, 1) }
    }

    /// A batch that is too large for so many `splits` of a product fills the GPU without.
    ///
    /// # Safety
    ///
    /// Likewise, and each split has a step.
    pub unsafe fn launch_in_splits(
        &mut self,
        kernel: Kernel,
        mut problem: Problem,
        splits: usize,
    ) -> Result<(), Error> {
        let blocks = kernel.blocks(&problem);
        if blocks == 0 {
            return Ok(());
        }
        let fits = |tile: Tile| SplitRoom::fits(self.context.gpu(), splits, [blocks, tile.sums()]);
        let splits = if kernel.tile().is_some_and(fits) { splits } else { 1 };
        problem.splits = self.split_room.splits(splits)?;
        let known = self.compiled.iter().position(|(known, _)| *known == kernel);
        if known.is_none() {
            self.compiled.push((kernel, kernel.load(&self.context)?));
        }
        let (_, compiled) = &self.compiled[known.unwrap_or(self.compiled.len() - 1)];
        // SAFETY: the caller vouches for the buffers, and the grid is the kernel's own.
        unsafe { self.stream.launch(compiled, counted(blocks * splits)?, problem) }
    }
}
