//! How one axis of a strided or dilated convolution is cut into tiles of a plain one.
//!
//! Outputs that are a dilation apart read pixels that are a dilation apart, so each such set is
//! tiled on its own. Taps that are a stride apart, a *phase*, read pixels that are a stride apart,
//! so each phase is a shorter filter on a channel of its own. A 7×7 filter with a stride of 2 on 3
//! channels becomes a 4×4 filter on 12.

use std::ops::Range;

use cpu_kernels::convolution::{Span, TileGrid};

use crate::Axis;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub axis: Axis,
    /// The pixels that a tile reads in each phase.
    pub len: usize,
    pub phases: usize,
    /// Of each phase. The last is zero in some.
    pub taps: usize,
    /// The distance between a tile's outputs.
    spacing: usize,
}

impl Tiling {
    /// No transform: a tile is one output, and each tap a phase.
    pub fn plain(axis: Axis) -> Self {
        Self { axis, len: 1, phases: axis.taps, taps: 1, spacing: 1 }
    }

    /// `None` where a tile of `len` pixels would save nothing.
    pub fn new(axis: Axis, len: usize) -> Option<Self> {
        let phases = axis.stride.min(axis.taps);
        let taps = axis.taps.div_ceil(phases);
        let has_two_outputs = taps < len && axis.dilation < axis.output;
        let is_addressable = (axis.stride * axis.dilation).checked_mul(4 * len).is_some();
        (taps > 1 && has_two_outputs && is_addressable).then_some(Self {
            axis,
            len,
            phases,
            taps,
            spacing: axis.dilation,
        })
    }

    /// Of one tile.
    pub fn outputs(self) -> usize {
        self.len - self.taps + 1
    }

    /// The outputs after which the pattern of tiles repeats.
    pub fn period(self) -> usize {
        self.outputs() * self.spacing
    }

    pub fn tiles(self, outputs: usize) -> usize {
        outputs / self.period() * self.spacing + (outputs % self.period()).min(self.spacing)
    }

    /// The filter's own number for a phase's tap.
    pub fn tap(self, phase: usize, tap: usize) -> Option<usize> {
        Some(tap * self.phases + phase).filter(|&tap| tap < self.axis.taps)
    }

    /// The pixels that `outputs` read, without the padding.
    pub fn patch(self, outputs: &Range<usize>) -> Span {
        let pixels = self.axis.pixels_read(outputs);
        Span { first: pixels.start as isize, step: 1, len: pixels.len() }
    }

    /// At most, for so many outputs.
    pub fn patch_len(self, outputs: usize) -> usize {
        self.axis.reach(outputs).min(self.axis.input)
    }

    /// For each tile of `outputs` and each phase, where its pixels lie in the patch.
    pub fn input_offsets(self, outputs: &Range<usize>, pitch: usize, offsets: &mut Vec<usize>) {
        let patch = self.patch(outputs);
        offsets.clear();
        for first in self.first_outputs(outputs.len()) {
            for phase in 0..self.phases {
                offsets.extend((0..self.len).map(|at| {
                    let pixel = self.axis.position(outputs.start + first, at * self.phases + phase);
                    within((pixel - patch.first) as usize, patch.len, pitch)
                }));
            }
        }
    }

    /// For each tile, where its outputs lie among so many.
    pub fn output_offsets(self, outputs: usize, pitch: usize, offsets: &mut Vec<usize>) {
        offsets.clear();
        for first in self.first_outputs(outputs) {
            offsets.extend(
                (0..self.outputs()).map(|at| within(first + at * self.spacing, outputs, pitch)),
            );
        }
    }

    fn first_outputs(self, outputs: usize) -> impl Iterator<Item = usize> {
        let periods = (0..outputs).step_by(self.period());
        periods.flat_map(move |start| start..outputs.min(start + self.spacing))
    }
}

fn within(index: usize, len: usize, pitch: usize) -> usize {
    if index < len { index * pitch } else { TileGrid::OUTSIDE }
}
