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
        (taps > 1 && has_two_outputs && !axis.is_sparse()).then_some(Self {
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

    /// Whether its phases together read every pixel once, so that a plain copy of the input serves them all.
    pub fn is_dense(self) -> bool {
        self.phases == self.axis.stride && (self.phases == 1 || self.len > 1 && self.spacing == 1)
    }

    /// The pixels of one phase that so many outputs read.
    pub fn reach(self, outputs: usize) -> usize {
        outputs + (self.taps - 1) * self.spacing
    }

    /// Where those lie in the input.
    pub fn phase(self, phase: usize, outputs: &Range<usize>) -> Span {
        let first = self.axis.position(outputs.start, phase);
        Span { first, step: self.axis.stride, len: self.reach(outputs.len()) }
    }

    /// For each of so many `phases` that lie interleaved, and each tile of so many outputs, where its pixels
    /// lie among those of the reach that are `kept`.
    pub fn input_offsets(
        self,
        [phases, outputs]: [usize; 2],
        kept: Range<isize>,
        pitch: usize,
        offsets: &mut Vec<usize>,
    ) {
        offsets.clear();
        for phase in 0..phases {
            for first in self.first_outputs(outputs) {
                let pixels = (0..self.len).map(|at| (first + at * self.spacing) * phases + phase);
                let places = pixels.map(|pixel| pixel.wrapping_sub(kept.start as usize));
                offsets.extend(places.map(|place| within(place, kept.len(), pitch)));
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
