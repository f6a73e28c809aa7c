//! Divides a convolution's filters over the devices of one rank.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;

use comm::Comm;
use conv::{AnyBackend, Backend, Erased, Layer, Shape};
use sched::Pool;

use crate::Error;
use crate::chunks::even_part;

/// Which of its host's `count` devices this rank should use.
///
/// With fewer ranks than devices, each gets some of its own. With more, they take turns.
pub fn share_of_devices(comm: &Comm, count: usize) -> Range<usize> {
    let (ranks, place) =
        (comm.host_ranks().len(), comm.host_ranks().partition_point(|&rank| rank < comm.rank()));
    match count {
        0 => 0..0,
        _ if count >= ranks => even_part(count, ranks, place),
        _ => place % count..place % count + 1,
    }
}

/// A backend of any kind.
pub struct Device(AnyBackend);

impl Device {
    /// Takes `backend` over.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(conv::erase(backend))
    }
}

impl From<AnyBackend> for Device {
    fn from(backend: AnyBackend) -> Self {
        Self(backend)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.name()).finish()
    }
}

/// A layer that is planned on one or more devices, each with an even share of the filters.
#[derive(Debug)]
pub struct Devices {
    shape: Shape,
    shares: Vec<Share>,
    /// A thread for each device.
    pool: Pool,
    description: String,
}

#[derive(Debug)]
struct Share {
    device: Device,
    /// A share that ends within a group has that part as a convolution of its own.
    pieces: Vec<Piece>,
    outcome: Result<(), conv::Error>,
}

#[derive(Debug)]
struct Piece {
    plan: Erased,
    /// The values of an image that it reads, and that it writes.
    reads: Range<usize>,
    writes: Range<usize>,
    /// Room for those, unless they are whole images.
    input: Vec<f32>,
    output: Vec<f32>,
}

impl Devices {
    /// Devices beyond the number of filters stay idle.
    pub fn new(layer: &Layer, mut devices: Vec<Device>) -> Result<Self, Error> {
        let (shape, filters) = (*layer.shape(), layer.shape().output().channels);
        devices.truncate(filters);
        let count = NonZeroUsize::new(devices.len()).ok_or(Error::NoDevice)?;
        let mut pool = Pool::new(count).map_err(Error::Thread)?;
        let planned = pool.map(devices.into_iter().enumerate(), |(index, device)| {
            Share::plan(device, layer, even_part(filters, count.get(), index))
        });
        let (shares, descriptions): (_, Vec<_>) = planned.into_iter().collect::<Result<_, _>>()?;
        Ok(Self { shape, shares, pool, description: descriptions.join("; ") })
    }

    /// Each device that has filters, and how it computes.
    pub fn describe(&self) -> &str {
        &self.description
    }

    /// Convolves any number of images, in NCHW order.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) -> Result<(), Error> {
        let batch = self.shape.batch_of(input.len(), output.len())?;
        if let [only] = &mut self.shares[..] {
            return Ok(only.device.0.convolve_host(&only.pieces[0].plan, input, output)?);
        }
        let image_len = self.shape.input().image_values();
        self.pool.for_each_chunk(&mut self.shares, 1, |_, shares| {
            shares[0].outcome = shares[0].run(input, image_len, batch);
        });
        for share in &mut self.shares {
            std::mem::replace(&mut share.outcome, Ok(()))?;
        }
        self.pool.for_each_chunk(output, self.shape.output().image_values(), {
            let pieces = self.shares.iter().flat_map(|share| &share.pieces);
            let parts = Vec::from_iter(pieces.map(|piece| (&piece.writes, &piece.output)));
            move |index, image| {
                for &(writes, output) in &parts {
                    image[writes.clone()]
                        .copy_from_slice(&output[index * writes.len()..][..writes.len()]);
                }
            }
        });
        Ok(())
    }
}

impl Share {
    fn plan(
        mut device: Device,
        layer: &Layer,
        filters: Range<usize>,
    ) -> Result<(Self, String), conv::Error> {
        let (whole, bias) = (layer.shape(), layer.bias());
        let (group_len, [_, channels, rows, columns]) = (whole.group_filters(), whole.filter());
        let first_whole = filters.start.next_multiple_of(group_len).min(filters.end);
        let last_whole = (filters.end / group_len * group_len).max(first_whole);
        let cuts = [filters.start..first_whole, first_whole..last_whole, last_whole..filters.end];

        let (mut pieces, mut algorithm) = (Vec::new(), String::new());
        for filters in cuts.into_iter().filter(|filters| !filters.is_empty()) {
            let groups = filters.start / group_len..filters.end.div_ceil(group_len);
            let (mut input, mut geometry) = (whole.input(), whole.geometry());
            (input.channels, geometry.groups) = (groups.len() * channels, groups.len());
            let shape = Shape::new(input, [filters.len(), channels, rows, columns], geometry)?;
            let weights = &layer.filters()[scaled(&filters, whole.depth())];
            let part = Layer::new(shape, weights)?.with_bias(&bias[filters.clone()])?;
            let plan = device.0.plan(&part.with_activation(layer.activation()))?;
            algorithm = device.0.describe(&plan);
            pieces.push(Piece {
                plan,
                reads: scaled(&groups, channels * input.height * input.width),
                writes: scaled(&filters, shape.output().height * shape.output().width),
                input: Vec::new(),
                output: Vec::new(),
            });
        }
        let description = format!("{}: {algorithm}", device.0.name());
        Ok((Self { device, pieces, outcome: Ok(()) }, description))
    }

    fn run(&mut self, input: &[f32], image_len: usize, batch: usize) -> Result<(), conv::Error> {
        for Piece { plan, reads, writes, input: copy, output } in &mut self.pieces {
            let mut channels = input;
            if reads.len() < image_len {
                let copy = at_least(copy, batch * reads.len())?;
                for (to, image) in copy.chunks_mut(reads.len()).zip(input.chunks(image_len)) {
                    to.copy_from_slice(&image[reads.clone()]);
                }
                channels = copy;
            }
            self.device.0.convolve_host(plan, channels, at_least(output, batch * writes.len())?)?;
        }
        Ok(())
    }
}

fn scaled(range: &Range<usize>, factor: usize) -> Range<usize> {
    range.start * factor..range.end * factor
}

fn at_least(buffer: &mut Vec<f32>, len: usize) -> Result<&mut [f32], conv::Error> {
    if buffer.len() < len {
        *buffer = bytemuck::try_zeroed_vec(len).map_err(|()| conv::Error::OutOfMemory(len))?;
    }
    Ok(&mut buffer[..len])
}
