//! The shaders, and how their passes become dispatches.
#![expect(unsafe_code)]

use std::ops::Range;

use conv::Axis;

use super::passes::{Constants, combinations};
use super::tile::Tile;
use vulkan::{Algorithm, Constant, Device, Error, Sequence, Tensor};

/// The workgroup size of the shaders that have no tile.
pub(super) const THREADS: usize = 64;
/// The outputs of one thread of the depthwise shader, which share each weight that it loads.
pub(super) const DEPTHWISE_PIXELS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kernel {
    ImplicitGemm([Axis; 2], Groups, Tile),
    Pointwise(Groups, Tile),
    Depthwise([Axis; 2]),
    /// With the dilation.
    WinogradInput([usize; 2]),
    WinogradOutput([usize; 2]),
    MaxPool([Axis; 2]),
    AveragePool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Groups {
    pub count: usize,
    pub channels: usize,
    pub filters: usize,
}

impl Kernel {
    pub fn compile(self, device: &Device) -> Result<Algorithm, Error> {
        let numbers = |first: u32, values: &[usize]| {
            Vec::from_iter((first..).zip(values.iter().map(|&value| Constant::U32(value as u32))))
        };
        let window = |[down, across]: [Axis; 2]| {
            numbers(
                0,
                &[
                    down.taps,
                    across.taps,
                    down.stride,
                    across.stride,
                    down.dilation,
                    across.dilation,
                ],
            )
        };
        let product = |groups: Groups, tile: Tile| {
            let sizes =
                [tile.invocations(), tile.threads[0], tile.each[0], tile.each[1], tile.terms];
            let has_groups = vec![(8, Constant::Bool(groups.count > 1))];
            [numbers(6, &[groups.channels, groups.filters]), has_groups, numbers(9, &sizes)]
                .concat()
        };
        let threads = numbers(9, &[THREADS]);
        let (spirv, constants): (&[u8], _) = match self {
            Self::ImplicitGemm(axes, groups, tile) => (
                include_bytes!("../../spirv/implicit_gemm.spv"),
                [window(axes), product(groups, tile)].concat(),
            ),
            Self::Pointwise(groups, tile) => {
                (include_bytes!("../../spirv/pointwise.spv"), product(groups, tile))
            }
            Self::Depthwise(axes) => (
                include_bytes!("../../spirv/depthwise.spv"),
                [window(axes), threads, numbers(11, &[DEPTHWISE_PIXELS])].concat(),
            ),
            Self::WinogradInput(dilation) => (
                include_bytes!("../../spirv/winograd_input.spv"),
                [numbers(4, &dilation), threads].concat(),
            ),
            Self::WinogradOutput(dilation) => (
                include_bytes!("../../spirv/winograd_output.spv"),
                [numbers(4, &dilation), threads].concat(),
            ),
            Self::MaxPool(axes) => {
                (include_bytes!("../../spirv/max_pool.spv"), [window(axes), threads].concat())
            }
            Self::AveragePool => (include_bytes!("../../spirv/average_pool.spv"), threads),
        };
        // SAFETY: `cargo xtask build` has validated the modules, and they stay within the parts
        // that `passes` describes to them.
        unsafe { Algorithm::new(device, spirv, &constants) }
    }
}

/// Records one pass, in as many dispatches as the device's `most` workgroups call for.
pub(super) fn dispatch(
    sequence: &mut Sequence,
    (algorithm, tensors): (&mut Algorithm, &[&Tensor]),
    mut constants: Constants,
    workgroups: [Range<usize>; 3],
    most: [usize; 3],
) -> Result<(), Error> {
    algorithm.bind(tensors)?;
    for piece in combinations([0, 1, 2].map(|axis| 0..workgroups[axis].len().div_ceil(most[axis])))
    {
        let first = [0, 1, 2].map(|axis| workgroups[axis].start + piece[axis] * most[axis]);
        constants.workgroup = first.map(|at| at as u32);
        algorithm.set_push_constants(&constants)?;
        algorithm.set_workgroups(
            [0, 1, 2].map(|axis| most[axis].min(workgroups[axis].end - first[axis]) as u32),
        )?;
        sequence.dispatch(algorithm)?;
    }
    Ok(())
}
