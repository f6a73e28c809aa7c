//! Cuts an operation into *passes*, each of which binds one part of every tensor.
//!
//! Sums and maxima can be taken piece by piece. So a region of the output gets one pass for each
//! part of the input that it reads, and more where its sums are long. With tensors of one part and
//! short sums, the whole operation is one pass.

use std::ops::{Range, RangeInclusive};

use conv::{Axis, Shape};

use super::tensor::{LANES, Partition, Region, VulkanTensor};

/// What an operation reads for each output.
pub(super) struct Reach {
    pub spans: [Span; 2],
    /// The channels of each group, in the input and in the output.
    pub group: [usize; 2],
}

impl Reach {
    pub fn of(shape: &Shape) -> Self {
        let group = [shape.group_channels(), shape.group_filters()];
        Self { spans: shape.axes().map(Into::into), group }
    }
}

/// On one axis, output `o` reads among the `len` pixels from `o × stride - padding` on.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub stride: usize,
    pub padding: usize,
    pub len: usize,
}

impl From<Axis> for Span {
    fn from(Axis { stride, padding, taps, dilation, .. }: Axis) -> Self {
        Self { stride, padding, len: (taps - 1) * dilation + 1 }
    }
}

/// `Part` in `shaders/pass.glsl`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Part {
    size: [u32; 3],
    first_quad: u32,
    start: [u32; 3],
}

/// `Pass` in `shaders/pass.glsl`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Constants {
    source: Part,
    target: Part,
    size: [u32; 3],
    pub channels: [u32; 2],
    pub terms: [u32; 2],
    pub rows: [u32; 2],
    pub workgroup: [u32; 3],
    pub is_first: u32,
    pub has_addend: u32,
    pub waits_for_flag: u32,
    pub floor: f32,
    pub scale: f32,
}

pub(super) struct Pass {
    /// The numbers of the parts.
    pub source: usize,
    pub target: usize,
    /// The output's that it computes, and how many images and pixels of those.
    pub channels: Range<usize>,
    pub images: usize,
    pub pixels: usize,
    /// Among the passes of its region.
    pub is_first: bool,
    pub is_last: bool,
    pub constants: Constants,
}

/// What is particular to an operation.
pub(super) trait Terms {
    /// Outputs for which this differs must not share a pass.
    fn weights_part(&self, _channel: usize) -> usize {
        0
    }

    /// Those of the `channels`' terms that can lie in `source`. There is at least one.
    fn within(&self, channels: &Range<usize>, source: &Region) -> Range<usize>;

    /// The most in one pass.
    fn most(&self) -> usize;
}

/// For the first so many `images`.
pub(super) fn passes(
    (input, output): (&VulkanTensor, &VulkanTensor),
    images: usize,
    reach: &Reach,
    terms: &impl Terms,
) -> Vec<Pass> {
    let (from, to) = (&input.partition, &output.partition);
    let spatial = |axis: usize, input_len: usize, output_len| {
        let Span { stride, padding, len } = reach.spans[axis - 2];
        let part =
            |padded: usize| padded.saturating_sub(padding).min(input_len - 1) / from.size[axis];
        bands(output_len, |at| {
            (at / to.size[axis], part(at * stride)..=part(at * stride + len - 1), 0)
        })
    };
    let [group_in, group_out] = reach.group;
    let all = [
        bands(images, |at| (at / to.size[0], at / from.size[0]..=at / from.size[0], 0)),
        bands(output.shape.channels, |at| {
            let (first, part) =
                (at / group_out * group_in, |channel| channel / LANES / from.size[1]);
            (
                at / LANES / to.size[1],
                part(first)..=part(first + group_in - 1),
                terms.weights_part(at),
            )
        }),
        spatial(2, input.shape.height, output.shape.height),
        spatial(3, input.shape.width, output.shape.width),
    ];
    let mut passes = Vec::new();
    for indexes in combinations(all.each_ref().map(|bands| 0..bands.len())) {
        let bands = std::array::from_fn(|axis| &all[axis][indexes[axis]]);
        add_region(&mut passes, (from, to), bands, reach, terms);
    }
    passes
}

/// Neighbouring outputs on one axis, which lie in one part and read the same parts.
struct Band {
    outputs: Range<usize>,
    target: usize,
    sources: RangeInclusive<usize>,
}

/// `key` gives an output's part, those that it reads, and anything else that must agree.
fn bands(len: usize, key: impl Fn(usize) -> (usize, RangeInclusive<usize>, usize)) -> Vec<Band> {
    let (mut bands, mut start) = (Vec::new(), 0);
    while start < len {
        // Keys never return, so the band's end can be found by halving.
        let (first, mut same, mut end) = (key(start), start, len);
        while same + 1 < end {
            let middle = same.midpoint(end);
            *if key(middle) == first { &mut same } else { &mut end } = middle;
        }
        bands.push(Band { outputs: start..end, target: first.0, sources: first.1 });
        start = end;
    }
    bands
}

pub(super) fn combinations<const N: usize>(
    ranges: [Range<usize>; N],
) -> impl Iterator<Item = [usize; N]> {
    (0..ranges.iter().map(Range::len).product()).map(move |mut index: usize| {
        let mut combination = [0; N];
        for (at, range) in combination.iter_mut().zip(&ranges).rev() {
            (*at, index) = (range.start + index % range.len(), index / range.len());
        }
        combination
    })
}

fn add_region(
    passes: &mut Vec<Pass>,
    (from, to): (&Partition, &Partition),
    bands: [&Band; 4],
    reach: &Reach,
    terms: &impl Terms,
) {
    let [images, channels, rows, columns] = bands.map(|band| &band.outputs);
    let (target, first) = (to.index(bands.map(|band| band.target)), passes.len());
    let corner = |span: Span, outputs: &Range<usize>| {
        (outputs.start * span.stride).wrapping_sub(span.padding)
    };
    let corner = [images.start, corner(reach.spans[0], rows), corner(reach.spans[1], columns)];
    for place in combinations(bands.map(|band| *band.sources.start()..band.sources.end() + 1)) {
        let source = from.index(place);
        let all = terms.within(channels, &from.region(source));
        for start in all.clone().step_by(terms.most()) {
            let is_first = passes.len() == first;
            let constants = Constants {
                source: Part::new(&from.region(source), corner),
                target: Part::new(&to.region(target), [images.start, rows.start, columns.start]),
                size: [images, rows, columns].map(|range| range.len() as u32),
                channels: [channels.start as u32, channels.end as u32],
                terms: [start as u32, all.end.min(start + terms.most()) as u32],
                is_first: is_first.into(),
                ..Constants::default()
            };
            let pixels = images.len() * rows.len() * columns.len();
            passes.push(Pass {
                source,
                target,
                channels: channels.clone(),
                images: images.len(),
                pixels,
                is_first,
                is_last: false,
                constants,
            });
        }
    }
    passes.last_mut().expect("every region has a term").is_last = true;
}

impl Part {
    /// `start` is an image, a row and a column of the whole tensor.
    fn new([images, quads, rows, columns]: &Region, start: [usize; 3]) -> Self {
        let origin = [images.start, rows.start, columns.start];
        Self {
            size: [quads, rows, columns].map(|range| range.len() as u32),
            first_quad: quads.start as u32,
            start: [0, 1, 2].map(|axis| start[axis].wrapping_sub(origin[axis]) as u32),
        }
    }
}
