//! The rank that has the images, and gets the results.

use std::ops::Range;
use std::time::Instant;

use comm::{Comm, Rank};
use conv::Layer;
use dealer::Access;

use crate::chunks::Chunks;
use crate::party::{Party, Seated};
use crate::{BoxedError, Device, Error};

/// Rank 0. After an error on any rank, the job is over.
#[derive(Debug)]
pub struct Leader<'c>(Seated<'c>);

/// How a run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many each rank convolved. One that was divided counts for the rank of its first rows.
    pub images: Vec<usize>,
    /// How many of the images' output rows each rank made.
    pub rows: Vec<usize>,
    /// Rank 0's devices, and how they compute.
    pub devices: String,
    /// When the first chunk was dealt.
    pub begun: Instant,
}

impl Report {
    pub(crate) fn count(&mut self, chunks: &Chunks, Rank(rank): Rank, chunk: usize) {
        let (images, rows) = (chunks.images(chunk), chunks.rows(chunk));
        self.images[rank] += if rows.start == 0 { images.len() } else { 0 };
        self.rows[rank] += images.len() * rows.len();
    }
}

impl<'c> Leader<'c> {
    /// Broadcasts the layer, and plans it. Collective, with
    /// [`Follower::new`](crate::Follower::new).
    pub fn new(comm: &'c Comm, layer: &Layer, devices: Vec<Device>) -> Result<Self, Error> {
        let chunks = Chunks::of_whole_images(*layer.shape(), comm.size());
        Party::gather(comm, Some((layer, chunks, None)), devices)?.seat(Access::default()).map(Self)
    }

    /// This rank's devices, and how they compute.
    pub fn describe(&self) -> &str {
        self.0.party.devices.describe()
    }

    /// Convolves the layer's batch, while every follower is in
    /// [`Follower::run`](crate::Follower::run).
    ///
    /// `read` fills its slice with the images of its range, and is called in their order. `write`
    /// is given results as they come, in any order. Each runs on a thread of its own.
    pub fn run(
        &mut self,
        mut read: impl FnMut(Range<usize>, &mut [f32]) -> Result<(), BoxedError> + Send,
        mut write: impl FnMut(Range<usize>, &[f32]) -> Result<(), BoxedError> + Send,
    ) -> Result<Report, Error> {
        let (chunks, mut report) = (self.0.party.chunks, self.0.report());
        self.0.run(
            |chunk, input| read(chunks.images(chunk), input).map_err(Error::Stream),
            |chunk, output| write(chunks.images(chunk), output).map_err(Error::Stream),
            |rank, chunk| report.count(&chunks, rank, chunk),
        )?;
        Ok(report)
    }

    /// Like [`Leader::run`], for a batch that is in memory.
    pub fn run_in_memory(&mut self, input: &[f32], output: &mut [f32]) -> Result<Report, Error> {
        let shape = self.0.party.chunks.shape;
        shape.input().check_len(input.len())?;
        shape.output().check_len(output.len())?;
        let lens = [shape.input(), shape.output()].map(|shape| shape.image_values());
        self.run(
            |images, values| {
                values.copy_from_slice(&input[images.start * lens[0]..][..values.len()]);
                Ok(())
            },
            |images, values| {
                output[images.start * lens[1]..][..values.len()].copy_from_slice(values);
                Ok(())
            },
        )
    }
}
