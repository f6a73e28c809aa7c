//! The passes of the two poolings.

use std::ops::Range;

use super::kernels::{Kernel, THREADS, dispatch};
use super::passes::{Reach, Span, Terms, passes};
use super::tensor::{LANES, Region, VulkanTensor};
use super::tuning::Tuning;
use vulkan::{Algorithm, Error, Sequence};

struct Window {
    /// `None` for all pixels of a part.
    taps: Option<usize>,
    most: usize,
}

impl Terms for Window {
    fn within(&self, _: &Range<usize>, [.., rows, columns]: &Region) -> Range<usize> {
        0..self.taps.unwrap_or(rows.len() * columns.len())
    }

    fn most(&self) -> usize {
        self.most
    }
}

/// `kernel` is one of the poolings.
pub(super) fn record(
    sequence: &mut Sequence,
    (kernel, mut algorithm): (Kernel, Algorithm),
    (input, output): (&VulkanTensor, &VulkanTensor),
    tuning: &Tuning,
) -> Result<(), Error> {
    let extent = [input.shape.height, input.shape.width];
    let (spans, window, workgroup_pixels) = match kernel {
        Kernel::MaxPool(axes) => {
            let window = Window { taps: Some(axes[0].taps * axes[1].taps), most: tuning.terms };
            (axes.map(Span::from), window, THREADS)
        }
        // A whole workgroup shares each sum.
        _ => {
            let spans = extent.map(|len| Span { stride: 1, padding: 0, len });
            (spans, Window { taps: None, most: tuning.terms * THREADS }, 1)
        }
    };
    for mut pass in
        passes((input, output), input.shape.batch, &Reach { spans, group: [1, 1] }, &window)
    {
        pass.constants.scale = 1.0 / (extent[0] * extent[1]) as f32;
        let quads = pass.channels.start / LANES..pass.channels.end.div_ceil(LANES);
        let workgroups = [0..pass.pixels.div_ceil(workgroup_pixels), quads, 0..1];
        let tensors = [&input.parts[pass.source], &output.parts[pass.target]];
        dispatch(
            sequence,
            (&mut algorithm, &tensors),
            pass.constants,
            workgroups,
            tuning.workgroups,
        )?;
    }
    Ok(())
}
