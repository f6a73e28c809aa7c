//! The messages of a job.
//!
//! At set-up the leader broadcasts the layer, with the largest chunk as its batch. In a run it
//! sends each follower [`INPUT`]s, never more than [`IN_HAND`] ahead of the [`OUTPUT`]s that have
//! begun to come back. A follower answers in order, so neither message needs to name its chunk.
//! Once all results are written, an empty `INPUT` ends the run.

use comm::{Comm, Rank, Tag};
use conv::{Activation, Geometry, Layer, Shape};

use crate::{Device, Devices, Error};

pub(crate) const INPUT: Tag<f32> = Tag::new(300);
pub(crate) const OUTPUT: Tag<f32> = Tag::new(301);

/// One chunk to compute, and one on its way.
pub(crate) const IN_HAND: usize = 2;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Sizes {
    input: [usize; 4],
    filter: [usize; 4],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
    has_relu: usize,
    chunks: usize,
}

/// For the chunks that a rank has in hand, and on rank 0 as many on their way to or from others.
pub(crate) fn buffer_count(comm: &Comm, chunks: usize) -> usize {
    let hands = if comm.rank() == Rank::ROOT { comm.size().min(2) } else { 1 };
    (IN_HAND * hands).min(chunks)
}

/// Rank 0 gives the layer, and the shape and the number of its chunks. Every rank plans that, if all
/// have the memory. Collective.
pub(crate) fn plan_everywhere(
    comm: &Comm,
    given: Option<(&Layer, Shape, usize)>,
    devices: Vec<Device>,
) -> Result<(Shape, Devices), Error> {
    if given.is_some() != (comm.rank() == Rank::ROOT) {
        return Err(Error::WrongRole);
    }
    let mut sizes = Vec::new();
    if let Some((layer, shape, chunks)) = given {
        let Geometry { stride, padding, dilation, groups, .. } = shape.geometry();
        let (input, filter) = (shape.input().into(), shape.filter());
        let has_relu = (layer.activation() == Activation::Relu).into();
        sizes = vec![Sizes { input, filter, stride, padding, dilation, groups, has_relu, chunks }];
    }
    comm.broadcast(Rank::ROOT, &mut sizes)?;

    let Sizes { input, filter, stride, padding, dilation, groups, has_relu, chunks } = sizes[0];
    let geometry = Geometry::default()
        .with_stride(stride)
        .with_padding(padding)
        .with_dilation(dilation)
        .with_groups(groups);
    let shape = Shape::new(input, filter, geometry)?;

    // Several devices each keep their part of a chunk. A rank that gets no chunk touches no buffer.
    let copies = buffer_count(comm, chunks) + usize::from(devices.len() > 1);
    let copies = if comm.rank().0 < chunks { copies } else { 0 };
    let of_chunks = (shape.input().values() + shape.output().values()).saturating_mul(copies);
    // As they arrive, packed, and transformed.
    let of_filters = filter.iter().product::<usize>().saturating_mul(3);
    let floats = of_chunks.saturating_add(of_filters) as u64;
    comm.check_memory(floats.saturating_mul(size_of::<f32>() as u64))??;

    let (mut filters, mut bias) =
        given.map(|(layer, ..)| (layer.filters().to_vec(), layer.bias())).unwrap_or_default();
    comm.broadcast(Rank::ROOT, &mut filters)?;
    comm.broadcast(Rank::ROOT, &mut bias)?;
    let activation = if has_relu == 1 { Activation::Relu } else { Activation::Identity };
    let layer = Layer::new(shape, &filters)?.with_bias(&bias)?.with_activation(activation);
    Ok((shape, Devices::new(&layer, devices)?))
}
