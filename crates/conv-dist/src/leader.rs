//! The rank that has the images, and gets the results.

use std::ops::Range;

use comm::{Activity, Comm};
use conv::Layer;
use sched::Stages;

use crate::chunks::{Buffers, Chunks};
use crate::protocol::{buffer_count, plan_everywhere};
use crate::routing::{Event, Workers, route};
use crate::{BoxedError, Device, Devices, Error};

/// Rank 0. After an error on any rank, the job is over.
#[derive(Debug)]
pub struct Leader<'c> {
    comm: &'c Comm,
    chunks: Chunks,
    devices: Devices,
    inputs: Buffers,
    outputs: Buffers,
}

/// How a run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many each rank convolved.
    pub images: Vec<usize>,
}

impl<'c> Leader<'c> {
    /// Broadcasts the layer, and plans it. Collective, with
    /// [`Follower::new`](crate::Follower::new).
    pub fn new(comm: &'c Comm, layer: &Layer, devices: Vec<Device>) -> Result<Self, Error> {
        let chunks = Chunks::new(*layer.shape(), comm.size());
        let largest = chunks.largest()?;
        let (_, devices) = plan_everywhere(comm, Some((layer, largest, chunks.count)), devices)?;
        let count = buffer_count(comm, chunks.count);
        let (inputs, outputs) =
            (Buffers::new(count, largest.input())?, Buffers::new(count, largest.output())?);
        Ok(Self { comm, chunks, devices, inputs, outputs })
    }

    /// This rank's devices, and how they compute.
    pub fn describe(&self) -> &str {
        self.devices.describe()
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
        let Self { comm, chunks, devices, inputs, outputs } = self;
        let (chunks, tracer) = (*chunks, comm.tracer());
        std::thread::scope(|scope| {
            let stages = Stages::<_, Error>::new(scope);
            let reader = stages
                .start(|(chunk, mut input): (usize, Vec<f32>)| {
                    let _span = tracer.span(Activity::Reading);
                    read(chunks.images(chunk), &mut input).map_err(Error::Stream)?;
                    Ok(Event::Read { chunk, input })
                })
                .map_err(Error::Thread)?;
            let computer = stages
                .start(|(input, mut output): (Vec<f32>, Vec<f32>)| {
                    let _span = tracer.span(Activity::Computing);
                    devices.run(&input, &mut output).map(|()| Event::Computed { input, output })
                })
                .map_err(Error::Thread)?;
            let writer = stages
                .start(|(images, output): (Range<usize>, Vec<f32>)| {
                    let _span = tracer.span(Activity::Writing);
                    write(images, &output).map_err(Error::Stream)?;
                    Ok(Event::Written { output })
                })
                .map_err(Error::Thread)?;
            let workers = Workers { stages, reader, computer, writer };
            Ok(Report { images: route(comm, chunks, workers, [inputs, outputs])? })
        })
    }

    /// Like [`Leader::run`], for a batch that is in memory.
    pub fn run_in_memory(&mut self, input: &[f32], output: &mut [f32]) -> Result<Report, Error> {
        let shape = self.chunks.shape;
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
