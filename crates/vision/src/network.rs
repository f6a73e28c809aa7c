//! A model's graph, on one device.

use std::fmt;
use std::num::NonZeroUsize;

use conv::Backend;
use graph::cpu_kernels::Isa;
use graph::{ConvDevice, Device, Graph, Program, Tensor};
use sched::Pool;

use crate::{Error, Model};

/// A model's layers, planned on a device. Its tensors stay there from the first layer to the last.
pub struct Network {
    program: Program,
    /// For what the device lacks, which of a ResNet is nothing.
    pool: Pool,
    ends: Ends,
    /// The most images in one run.
    batch: usize,
    /// The last images, if they took several runs.
    overflow: Vec<f32>,
}

#[derive(Clone, Copy)]
struct Ends {
    images: Tensor<f32>,
    features: Tensor<f32>,
    logits: Tensor<f32>,
}

/// What a [`Network`] gives for a batch, image after image.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outputs {
    /// [`Model::classes`] for each image.
    pub logits: Vec<f32>,
    /// [`Model::features`] for each image: the means of the last block's channels.
    pub features: Vec<f32>,
}

impl Network {
    /// The network is tuned for `batch` images, and runs more than that in several turns.
    pub fn new(
        model: &Model,
        backend: impl Backend + 'static,
        batch: usize,
    ) -> Result<Self, Error> {
        Self::on_device(model, Box::new(ConvDevice::new(conv::erase(backend))), batch)
    }

    /// Like [`Network::new`], on any device of a graph.
    pub fn on_device(model: &Model, device: Box<dyn Device>, batch: usize) -> Result<Self, Error> {
        let (batch, mut pool) =
            (batch.max(1), Pool::new(NonZeroUsize::MIN).map_err(Error::Thread)?);
        let (graph, ends) = graph_of(model, batch)?;
        let mut program = Program::new(graph, vec![device], &mut pool)?;
        program.set_rows(ends.images.rows(), 0)?;
        Ok(Self { program, pool, ends, batch, overflow: Vec::new() })
    }

    /// The memory that the tensors take on a device and beside it, for each image of a batch.
    pub fn bytes_for_an_image(model: &Model) -> Result<u64, Error> {
        Ok(ConvDevice::tensor_bytes(graph_of(model, 1)?.0))
    }

    /// The device's name, for people.
    pub fn device(&self) -> String {
        self.program.devices()[0].name()
    }

    /// `images` are preprocessed, and follow each other.
    pub fn run(&mut self, images: &[f32]) -> Result<Outputs, Error> {
        let (input, mut outputs) = (self.ends.images, Outputs::default());
        if images.is_empty() {
            return Ok(outputs);
        }
        let count = images.len().div_ceil(input.columns());
        conv::TensorShape::from([count, input.columns(), 1, 1]).check_len(images.len())?;
        self.overflow = if count > self.batch { images.to_vec() } else { Vec::new() };
        for images in images.chunks(self.batch * input.columns()) {
            self.program.set_rows(input.rows(), images.len() / input.columns())?;
            self.program.values_mut(input).copy_from_slice(images);
            self.run_into(&mut outputs)?;
        }
        Ok(outputs)
    }

    /// On the last images, which are still on the device if they took one turn. Before the first,
    /// the outputs are empty.
    pub fn run_again(&mut self) -> Result<Outputs, Error> {
        if !self.overflow.is_empty() {
            let images = std::mem::take(&mut self.overflow);
            return self.run(&images);
        }
        let mut outputs = Outputs::default();
        self.run_into(&mut outputs).map(|()| outputs)
    }

    fn run_into(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        self.program.run(&mut self.pool)?;
        outputs.logits.extend_from_slice(self.program.values(self.ends.logits));
        outputs.features.extend_from_slice(self.program.values(self.ends.features));
        Ok(())
    }
}

fn graph_of(model: &Model, batch: usize) -> Result<(Graph, Ends), Error> {
    let mut graph = Graph::new(Isa::available().last().expect("there is always the scalar one"));
    let (rows, input) = (graph.rows(batch), model.input());
    let images = graph.input_images(rows, [input.channels, input.height, input.width]);
    let [features, logits] =
        model.layers.forward(&mut graph, images)?.map(|output| graph.keep(output));
    Ok((graph, Ends { images, features, logits }))
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Network({})", self.device())
    }
}

/// The listing of its graph.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.program.fmt(f)
    }
}
