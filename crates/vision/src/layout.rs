//! A model's layers as steps over a few reused tensors, before any device is involved.

use conv::{Pooling, TensorShape};

use crate::model::Unit;
use crate::{Error, Model};

/// The number of a tensor.
pub(crate) type Slot = usize;

pub(crate) struct Step<Plan> {
    pub operation: Operation<Plan>,
    pub input: Slot,
    pub output: Slot,
}

pub(crate) enum Operation<Plan> {
    Convolve { plan: Plan, residual: Option<Slot> },
    MaxPool(Pooling),
    AveragePool,
}

/// A tensor is used again once its last reader has run, so each stage needs only a few.
#[derive(Default)]
pub(crate) struct Slots {
    /// For one image.
    pub shapes: Vec<TensorShape>,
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

#[derive(Default)]
pub(crate) struct Layout<'a> {
    pub steps: Vec<Step<&'a Unit>>,
    pub slots: Slots,
    pub input: Slot,
    pub features: Slot,
    pub logits: Slot,
}

impl<'a> Layout<'a> {
    pub fn of(model: &'a Model) -> Result<Self, Error> {
        let (layers, mut layout) = (&model.layers, Self::default());
        let input = layout.slots.take(model.input());
        let stem = layout.chain(&layers.stem, input, None);
        let pooled = layers.pooling.output(layout.slots.shapes[stem])?;
        let mut flow = layout.add(Operation::MaxPool(layers.pooling), stem, pooled);
        for block in &layers.blocks {
            let shortcut = layout.chain(&block.shortcut, flow, None);
            let output = layout.chain(&block.units, flow, Some(shortcut));
            layout.slots.release(shortcut);
            layout.slots.release(std::mem::replace(&mut flow, output));
        }
        let features = layout.add(Operation::AveragePool, flow, layers.classifier.shape.input());
        let logits = layout.chain(std::slice::from_ref(&layers.classifier), features, None);
        Ok(Self { input, features, logits, ..layout })
    }

    /// The `residual` joins the last unit. It and `input` stay in use.
    fn chain(&mut self, units: &'a [Unit], input: Slot, residual: Option<Slot>) -> Slot {
        let mut flow = input;
        for (index, unit) in units.iter().enumerate() {
            let residual = residual.filter(|_| index + 1 == units.len());
            let output =
                self.add(Operation::Convolve { plan: unit, residual }, flow, unit.shape.output());
            if flow != input {
                self.slots.release(flow);
            }
            flow = output;
        }
        flow
    }

    fn add(&mut self, operation: Operation<&'a Unit>, input: Slot, shape: TensorShape) -> Slot {
        let output = self.slots.take(shape);
        self.steps.push(Step { operation, input, output });
        output
    }
}
