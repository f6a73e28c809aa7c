//! What every rank does alike: it learns the job from rank 0, plans it, and takes chunks.

use std::time::Instant;

use comm::{Comm, Rank};
use conv::{Activation, Geometry, Layer, Shape};
use dealer::{Access, Dealer, Work};

use crate::chunks::Chunks;
use crate::files::{Files, Frame};
use crate::{Device, Devices, Error, Report};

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
    parts: usize,
    band_rows: usize,
    /// A frame's, or zeros.
    sides: [usize; 2],
    axes: usize,
}

impl Sizes {
    fn new(
        (layer, Chunks { shape, parts, band_rows }, frame): (&Layer, Chunks, Option<Frame>),
    ) -> Self {
        let Geometry { stride, padding, dilation, groups, .. } = shape.geometry();
        let (input, filter) = (shape.input().into(), shape.filter());
        let has_relu = (layer.activation() == Activation::Relu).into();
        let (sides, axes) = frame.map(|it| (it.sides, it.axes)).unwrap_or_default();
        Self {
            input,
            filter,
            stride,
            padding,
            dilation,
            groups,
            has_relu,
            parts,
            band_rows,
            sides,
            axes,
        }
    }

    fn shape(&self) -> Result<Shape, conv::Error> {
        let geometry = Geometry::default().with_stride(self.stride).with_padding(self.padding);
        Shape::new(
            self.input,
            self.filter,
            geometry.with_dilation(self.dilation).with_groups(self.groups),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Party<'c> {
    comm: &'c Comm,
    pub chunks: Chunks,
    /// If the job has files.
    pub frame: Option<Frame>,
    /// The shape of the first chunk, which no other exceeds.
    largest: Shape,
    pub devices: Devices,
}

impl<'c> Party<'c> {
    /// Only rank 0 is `given` the job. Every rank plans it, if all have the memory. Collective.
    pub fn gather(
        comm: &'c Comm,
        given: Option<(&Layer, Chunks, Option<Frame>)>,
        devices: Vec<Device>,
    ) -> Result<Self, Error> {
        if given.is_some() != (comm.rank() == Rank::ROOT) {
            return Err(Error::WrongRole);
        }
        let mut sizes = Vec::from_iter(given.map(Sizes::new));
        comm.broadcast(Rank::ROOT, &mut sizes)?;
        let (shape, Sizes { filter, has_relu, parts, band_rows, sides, axes, .. }) =
            (sizes[0].shape()?, sizes[0]);
        let chunks = Chunks { shape, parts, band_rows };
        let largest = chunks.largest()?;

        // Several devices each keep their part of a chunk. A rank that gets no chunk touches no buffer.
        let copies =
            Dealer::chunks_kept(comm, 1).min(chunks.count()) + usize::from(devices.len() > 1);
        let copies = if comm.rank().0 < chunks.count() { copies } else { 0 };
        let of_chunks =
            (largest.input().values() + largest.output().values()).saturating_mul(copies);
        // As they arrive, packed, and transformed.
        let of_filters = filter.iter().product::<usize>().saturating_mul(3);
        let floats = of_chunks.saturating_add(of_filters) as u64;
        comm.check_memory(floats.saturating_mul(size_of::<f32>() as u64))??;

        let (mut filters, mut bias) =
            given.map(|(layer, ..)| (layer.filters().to_vec(), layer.bias())).unwrap_or_default();
        comm.broadcast(Rank::ROOT, &mut filters)?;
        comm.broadcast(Rank::ROOT, &mut bias)?;
        let activation = if has_relu == 1 { Activation::Relu } else { Activation::Identity };
        let layer = Layer::new(largest, &filters)?.with_bias(&bias)?.with_activation(activation);
        let frame = (axes > 0).then_some(Frame { shape, sides, axes });
        Ok(Self { comm, chunks, frame, largest, devices: Devices::new(&layer, devices)? })
    }

    /// Collective.
    pub fn seat(self, access: Access) -> Result<Seated<'c>, Error> {
        Ok(Seated { dealer: Dealer::new(self.comm, access, 1)?, party: self })
    }
}

#[derive(Debug)]
pub(crate) struct Seated<'c> {
    pub party: Party<'c>,
    dealer: Dealer<'c>,
}

impl Seated<'_> {
    /// Of a run that is about to begin.
    pub fn report(&self) -> Report {
        let (none, devices) =
            (vec![0; self.party.comm.size()], self.party.devices.describe().to_owned());
        Report { images: none.clone(), rows: none, devices, begun: Instant::now() }
    }

    pub fn run(
        &mut self,
        read: impl FnMut(usize, &mut [f32]) -> Result<(), Error> + Send,
        write: impl FnMut(usize, &[f32]) -> Result<(), Error> + Send,
        on_done: impl FnMut(Rank, usize),
    ) -> Result<(), Error> {
        let Party { chunks, largest, ref mut devices, .. } = self.party;
        let lens = |chunk| {
            [largest.input(), largest.output()]
                .map(|it| it.image_values() * chunks.images(chunk).len())
        };
        let computers = [|_, input: &[f32], output: &mut [f32]| devices.run(input, output)];
        self.dealer.run(chunks.count(), Work { lens, read, computers, write }, on_done)
    }

    /// Returns once every rank's results are on the disk. Collective.
    pub fn run_on(
        &mut self,
        mut files: Files,
        on_done: impl FnMut(Rank, usize),
    ) -> Result<(), Error> {
        let (read, write) = files.open(self.party.chunks)?;
        self.run(read, write, on_done)?;
        files.close()?;
        Ok(self.party.comm.barrier()?)
    }
}
