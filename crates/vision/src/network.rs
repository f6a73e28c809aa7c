//! A model's graph, on one device.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;

use conv::Backend;
use graph::cpu_kernels::Isa;
use graph::{ConvDevice, Device, Processor};
use sched::Pool;

use crate::{Error, Model};

/// A model's layers, planned on a device. Its tensors stay there for as long as it has their operations.
pub struct Network {
    loaded: arrays::Network,
    image_len: usize,
    /// The images in one of its items. Only a model that fixes its batch has several.
    group: usize,
    /// The most images in one run.
    batch: usize,
    /// How many the last run had.
    images: usize,
    /// The last images, if they took several runs.
    overflow: Vec<f32>,
}

/// What a [`Network`] gives for a batch, image after image.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outputs {
    /// [`Model::classes`] for each image.
    pub logits: Vec<f32>,
    /// [`Model::features`] for each image.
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

    /// Like [`Network::new`], on any device of a graph. What that lacks runs on one thread.
    pub fn on_device(model: &Model, device: Box<dyn Device>, batch: usize) -> Result<Self, Error> {
        let pool = Pool::new(NonZeroUsize::MIN).map_err(Error::Thread)?;
        let cpu =
            conv::Cpu::new(pool, Isa::available().last().expect("there is always the scalar one"));
        Self::on_processor(model, Processor::new(cpu, Some(device)), batch)
    }

    /// Likewise. For a CPU this is the best way, with all operations on its threads.
    pub fn on_processor(model: &Model, processor: Processor, batch: usize) -> Result<Self, Error> {
        let (image_len, group) = (model.input().values(), model.group());
        let batch = batch.max(1).next_multiple_of(group);
        let loaded = arrays::Network::new(&model.plan, processor, batch / group)?;
        Ok(Self { loaded, image_len, group, batch, images: 0, overflow: Vec::new() })
    }

    /// The memory that the tensors take at most on any device, for each image of a batch.
    pub fn bytes_for_an_image(model: &Model) -> Result<u64, Error> {
        Ok(model.plan.bytes_for_an_item()? / model.group() as u64)
    }

    /// The device's name, for people.
    pub fn device(&self) -> String {
        self.loaded.name().into()
    }

    /// The names of the operations that the device lacks, which run on the CPU.
    pub fn left_to_host(&self) -> &[&'static str] {
        self.loaded.left_to_host()
    }

    /// `images` are preprocessed, and follow each other.
    pub fn run(&mut self, images: &[f32]) -> Result<Outputs, Error> {
        let mut outputs = Outputs::default();
        if images.is_empty() {
            return Ok(outputs);
        }
        let count = images.len().div_ceil(self.image_len);
        conv::TensorShape::from([count, self.image_len, 1, 1]).check_len(images.len())?;
        self.overflow = if count > self.batch { images.to_vec() } else { Vec::new() };
        for images in images.chunks(self.batch * self.image_len) {
            self.images = images.len() / self.image_len;
            let (items, mut filled) = (self.images.div_ceil(self.group), Cow::from(images));
            if items * self.group > self.images {
                filled.to_mut().resize(items * self.group * self.image_len, 0.0);
            }
            self.loaded.run(items, &[&filled])?;
            self.add_to(&mut outputs);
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
        self.loaded.run_again()?;
        self.add_to(&mut outputs);
        Ok(outputs)
    }

    fn add_to(&self, outputs: &mut Outputs) {
        for (number, own) in [&mut outputs.logits, &mut outputs.features].into_iter().enumerate() {
            let all = self.loaded.output(number);
            let each = all.len() / self.images.next_multiple_of(self.group).max(1);
            own.extend_from_slice(&all[..self.images * each]);
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Network({})", self.device())
    }
}

/// The listing of its graph.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.loaded.fmt(f)
    }
}
