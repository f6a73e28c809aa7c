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
}

/// Rank 0 gives the layer and the shape of its chunks, and every rank plans that. Collective.
pub(crate) fn plan_everywhere(
    comm: &Comm,
    given: Option<(&Layer, Shape)>,
    devices: Vec<Device>,
) -> Result<(Shape, Devices), Error> {
    if given.is_some() != (comm.rank() == Rank::ROOT) {
        return Err(Error::WrongRole);
    }
    let (mut sizes, mut filters, mut bias) = Default::default();
    if let Some((layer, shape)) = given {
        let Geometry { stride, padding, dilation, groups, .. } = shape.geometry();
        let (input, filter) = (shape.input().into(), shape.filter());
        let has_relu = (layer.activation() == Activation::Relu).into();
        sizes = vec![Sizes { input, filter, stride, padding, dilation, groups, has_relu }];
        (filters, bias) = (layer.filters().to_vec(), layer.bias());
    }
    comm.broadcast(Rank::ROOT, &mut sizes)?;
    comm.broadcast(Rank::ROOT, &mut filters)?;
    comm.broadcast(Rank::ROOT, &mut bias)?;

    let Sizes { input, filter, stride, padding, dilation, groups, has_relu } = sizes[0];
    let geometry = Geometry::default()
        .with_stride(stride)
        .with_padding(padding)
        .with_dilation(dilation)
        .with_groups(groups);
    let shape = Shape::new(input, filter, geometry)?;
    let activation = if has_relu == 1 { Activation::Relu } else { Activation::Identity };
    let layer = Layer::new(shape, &filters)?.with_bias(&bias)?.with_activation(activation);
    Ok((shape, Devices::new(&layer, devices)?))
}
