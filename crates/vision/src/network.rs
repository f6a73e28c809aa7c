//! A model on one device, written once against the backend trait.

use std::fmt;

use conv::{Backend, TensorShape};

use crate::layout::{Layout, Operation, Slot, Step};
use crate::model::Unit;
use crate::{Error, Model};

/// A model's layers, planned on a device. Its tensors stay there from the first layer to the last.
pub struct Network(Box<dyn Run>);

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
    /// The network runs a batch of any size, and is tuned for `batch`.
    pub fn new(
        model: &Model,
        mut backend: impl Backend + 'static,
        batch: usize,
    ) -> Result<Self, Error> {
        let Layout { steps, slots, input, features, logits } = Layout::of(model)?;
        let plan = |Step { operation, input, output }: Step<&Unit>| {
            let operation = match operation {
                Operation::Convolve { plan: unit, residual } => {
                    Operation::Convolve { plan: backend.plan(&unit.layer(batch)?)?, residual }
                }
                Operation::MaxPool(pooling) => Operation::MaxPool(pooling),
                Operation::AveragePool => Operation::AveragePool,
            };
            Ok(Step { operation, input, output })
        };
        let steps = steps.into_iter().map(plan).collect::<Result<_, Error>>()?;
        let (shapes, tensors, batch) = (slots.shapes, Vec::new(), 0);
        Ok(Self(Box::new(Program {
            backend,
            steps,
            shapes,
            tensors,
            batch,
            input,
            features,
            logits,
        })))
    }

    /// The memory that the tensors take on a device, for each image of a batch.
    pub fn bytes_for_an_image(model: &Model) -> Result<u64, Error> {
        let shapes = Layout::of(model)?.slots.shapes;
        Ok(shapes.iter().map(|shape| (shape.values() * size_of::<f32>()) as u64).sum())
    }

    /// The device's name, for people.
    pub fn device(&self) -> String {
        self.0.device()
    }

    /// `images` are preprocessed, and follow each other.
    pub fn run(&mut self, images: &[f32]) -> Result<Outputs, Error> {
        if images.is_empty() {
            return Ok(Outputs::default());
        }
        self.0.upload(images)?;
        self.run_again()
    }

    /// On the last images, which are still on the device. Before the first, the outputs are empty.
    pub fn run_again(&mut self) -> Result<Outputs, Error> {
        Ok(self.0.run()?)
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Network({})", self.device())
    }
}

/// Hides the backend's type.
trait Run: Send {
    fn device(&self) -> String;
    fn upload(&mut self, images: &[f32]) -> Result<(), conv::Error>;
    fn run(&mut self) -> Result<Outputs, conv::Error>;
}

struct Program<B: Backend> {
    backend: B,
    steps: Vec<Step<B::Plan>>,
    shapes: Vec<TensorShape>,
    /// One for each shape, with room for `batch` images.
    tensors: Vec<B::Tensor>,
    batch: usize,
    input: Slot,
    features: Slot,
    logits: Slot,
}

impl<B: Backend> Program<B> {
    fn make_room(&mut self, batch: usize) -> Result<(), conv::Error> {
        if batch != self.batch {
            (self.tensors, self.batch) = (Vec::new(), 0);
            let tensors =
                self.shapes.iter().map(|shape| self.backend.allocate(shape.with_batch(batch)));
            (self.tensors, self.batch) = (tensors.collect::<Result<_, _>>()?, batch);
        }
        Ok(())
    }

    fn download(&mut self, slot: Slot) -> Result<Vec<f32>, conv::Error> {
        let mut values = vec![0.0; self.shapes[slot].with_batch(self.batch).values()];
        self.backend.download(&self.tensors[slot], &mut values).map(|()| values)
    }
}

impl<B: Backend> Run for Program<B> {
    fn device(&self) -> String {
        self.backend.name()
    }

    fn upload(&mut self, images: &[f32]) -> Result<(), conv::Error> {
        self.make_room(images.len().div_ceil(self.shapes[self.input].values()))?;
        self.backend.upload(images, &mut self.tensors[self.input])
    }

    fn run(&mut self) -> Result<Outputs, conv::Error> {
        if self.batch == 0 {
            return Ok(Outputs::default());
        }
        for step in &self.steps {
            let (before, rest) = self.tensors.split_at_mut(step.output);
            let (output, after) = rest.split_first_mut().expect("each slot has a tensor");
            let tensor =
                |slot: Slot| before.get(slot).unwrap_or_else(|| &after[slot - before.len() - 1]);
            let input = tensor(step.input);
            match &step.operation {
                Operation::Convolve { plan, residual } => {
                    self.backend.convolve(plan, input, residual.map(tensor), output)?;
                }
                Operation::MaxPool(pooling) => self.backend.max_pool(pooling, input, output)?,
                Operation::AveragePool => self.backend.global_average_pool(input, output)?,
            }
        }
        Ok(Outputs { logits: self.download(self.logits)?, features: self.download(self.features)? })
    }
}
