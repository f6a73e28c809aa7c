//! A model on one device, written once against the backend trait.

use std::fmt;

use conv::{Backend, Pooling, TensorShape};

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
        backend: impl Backend + 'static,
        batch: usize,
    ) -> Result<Self, Error> {
        let layers = &model.layers;
        let mut builder = Builder { backend, batch, steps: Vec::new(), slots: Slots::default() };
        let input = builder.slots.take(model.input());
        let stem = builder.chain(&layers.stem, input, None)?;
        let mut flow = builder.slots.take(layers.pooling.output(builder.slots.shapes[stem])?);
        builder.steps.push(Step {
            operation: Operation::MaxPool(layers.pooling),
            input: stem,
            output: flow,
        });
        for block in &layers.blocks {
            let shortcut = builder.chain(&block.shortcut, flow, None)?;
            let output = builder.chain(&block.units, flow, Some(shortcut))?;
            builder.slots.release(shortcut);
            builder.slots.release(std::mem::replace(&mut flow, output));
        }
        let features = builder.slots.take(layers.classifier.shape.input());
        builder.steps.push(Step {
            operation: Operation::AveragePool,
            input: flow,
            output: features,
        });
        let logits = builder.convolve(&layers.classifier, features, None)?;

        let Builder { backend, steps, slots: Slots { shapes, .. }, .. } = builder;
        let (tensors, batch) = (Vec::new(), 0);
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

/// The number of a tensor.
type Slot = usize;

struct Step<Plan> {
    operation: Operation<Plan>,
    input: Slot,
    output: Slot,
}

enum Operation<Plan> {
    Convolve { plan: Plan, residual: Option<Slot> },
    MaxPool(Pooling),
    AveragePool,
}

/// A tensor is used again once its last reader has run, so each stage needs only a few.
#[derive(Default)]
struct Slots {
    /// For one image.
    shapes: Vec<TensorShape>,
    free: Vec<Slot>,
}

impl Slots {
    fn take(&mut self, shape: TensorShape) -> Slot {
        // The last that was released is the likeliest to be in a cache.
        if let Some(at) = self.free.iter().rposition(|&slot| self.shapes[slot] == shape) {
            return self.free.remove(at);
        }
        self.shapes.push(shape);
        self.shapes.len() - 1
    }

    fn release(&mut self, slot: Slot) {
        if !self.free.contains(&slot) {
            self.free.push(slot);
        }
    }
}

struct Builder<B: Backend> {
    backend: B,
    batch: usize,
    steps: Vec<Step<B::Plan>>,
    slots: Slots,
}

impl<B: Backend> Builder<B> {
    /// The `residual` joins the last unit. It and `input` stay in use.
    fn chain(
        &mut self,
        units: &[Unit],
        input: Slot,
        residual: Option<Slot>,
    ) -> Result<Slot, Error> {
        let mut flow = input;
        for (index, unit) in units.iter().enumerate() {
            let output =
                self.convolve(unit, flow, residual.filter(|_| index + 1 == units.len()))?;
            if flow != input {
                self.slots.release(flow);
            }
            flow = output;
        }
        Ok(flow)
    }

    fn convolve(
        &mut self,
        unit: &Unit,
        input: Slot,
        residual: Option<Slot>,
    ) -> Result<Slot, Error> {
        let plan = self.backend.plan(&unit.layer(self.batch)?)?;
        let output = self.slots.take(unit.shape.output());
        self.steps.push(Step { operation: Operation::Convolve { plan, residual }, input, output });
        Ok(output)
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
