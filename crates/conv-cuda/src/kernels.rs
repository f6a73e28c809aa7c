//! The kernels of `kernels/`, and what they are told.
#![expect(unsafe_code)]

use std::sync::Arc;

use conv::{Axis, TensorShape};

use crate::Error;
use crate::tiles::{F32_TILES, TF32_TILES, Tile};
use cuda::{Context, Module, Stream};

pub(crate) const LANES: usize = 4;

const PTX: [&str; 5] = [
    include_str!("../ptx/f32.ptx"),
    include_str!("../ptx/f32_trials.ptx"),
    include_str!("../ptx/tf32.ptx"),
    include_str!("../ptx/tf32_trials.ptx"),
    include_str!("../ptx/per_quad.ptx"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    fn module(self) -> usize {
        match self {
            Self::F32(tile) if F32_TILES.contains(&tile) => 0,
            Self::F32(_) => 1,
            Self::Tf32(tile) if TF32_TILES.contains(&tile) => 2,
            Self::Tf32(_) => 3,
            _ => 4,
        }
    }

    /// The blocks, and the threads of each.
    fn grid(self, problem: &Problem) -> [usize; 2] {
        let [filters, height, width] = problem.output_size.map(|size| size as usize);
        let pixels = problem.images as usize * height * width;
        match (self, self.tile()) {
            (_, Some(tile)) => {
                [tile.blocks(pixels, filters, problem.groups as usize), tile.threads]
            }
            (Self::AveragePool, _) => [pixels * filters.div_ceil(LANES), 64],
            _ => [(pixels * filters.div_ceil(LANES)).div_ceil(256), 256],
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

/// The stream that every kernel runs on, and the modules, each loaded when it is first needed.
#[derive(Debug)]
pub(crate) struct Launcher {
    pub context: Arc<Context>,
    pub stream: Stream,
    modules: [Option<Module>; PTX.len()],
}

impl Launcher {
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        Ok(Self { stream: Stream::new(&context)?, context, modules: Default::default() })
    }

    /// # Safety
    ///
    /// The problem's buffers are laid out as the kernel takes them, for the problem's sizes.
    pub unsafe fn launch(&mut self, kernel: Kernel, problem: Problem) -> Result<(), Error> {
        let [blocks, threads] = kernel.grid(&problem);
        if blocks == 0 {
            return Ok(());
        }
        let module = match &mut self.modules[kernel.module()] {
            Some(module) => module,
            none => none.insert(Module::load(&self.context, PTX[kernel.module()])?),
        };
        // SAFETY: the caller vouches for the buffers, and the grid is the kernel's own.
        unsafe {
            self.stream.launch(module, &kernel.name(), [counted(blocks)?, threads as u32], problem)
        }
    }
}
