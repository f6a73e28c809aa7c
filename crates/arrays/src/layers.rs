//! The operations that have weights, and pooling.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use conv::{Geometry, Pooling, Shape};
use graph::array::ArrayView;
use graph::{BoxedError, Parameter, Storage};

use crate::error::{Result, require};
use crate::trace::Kind;
use crate::{Element, Error, Trace, Value};

/// The weights of a product or a convolution, with what has been folded into them.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub stored: Parameter,
    /// Its first axis has the outputs.
    pub view: ArrayView,
    /// None, or one for each output.
    pub factors: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Layer {
    pub fn outputs(&self) -> usize {
        self.view.axes()[0].0
    }

    /// With a row for each output.
    pub fn weights(&self) -> Parameter {
        let columns = self.view.len() / self.outputs();
        let storage = Arranged { layer: self.clone(), columns, read: Mutex::default() };
        Parameter::new(self.stored.name(), [self.outputs(), columns], Arc::new(storage))
    }
}

struct Arranged {
    layer: Layer,
    columns: usize,
    /// All stored values, while a device makes its copy.
    read: Mutex<Option<Arc<Vec<f32>>>>,
}

impl Storage for Arranged {
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> std::result::Result<(), BoxedError> {
        let Layer { stored, view, factors, .. } = &self.layer;
        let all = match &mut *self.read.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(all) => Arc::clone(all),
            none => Arc::clone(none.insert(stored.read_all()?.into())),
        };
        view.merged().read(&all, rows.start * self.columns, values);
        for (row, factor) in values.chunks_mut(self.columns).zip(factors.iter().skip(rows.start)) {
            row.iter_mut().for_each(|weight| *weight *= factor);
        }
        Ok(())
    }

    fn release(&self) {
        *self.read.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

fn four_axes(value: &Value, what: &str) -> Result<[usize; 4]> {
    require!(
        value.element == Element::Float,
        "{what} have {}, and must have floats",
        value.element
    );
    let shape = value.shape().try_into();
    shape.map_err(|shape| {
        Error::Misfit(format!("{what} have the shape {shape:?}, and need four axes"))
    })
}

impl Trace {
    /// `x · weightsᵀ`, as PyTorch's `linear`. The weights are a constant.
    pub fn linear(&mut self, x: &Value, weights: &Value) -> Result<Value> {
        let (mut shape, sides) = (x.shape(), weights.shape());
        let fits = sides.len() == 2 && shape.last() == sides.last() && !weights.is_empty();
        require!(fits, "weights of the shape {sides:?} do not take the shape {shape:?}");
        require!([x.element, weights.element] == [Element::Float; 2], "a layer takes floats");
        shape[x.rank() - 1] = sides[0];
        self.push(Kind::Linear(self.layer(weights)?), vec![x.clone()], shape, Element::Float)
    }

    /// As PyTorch's `conv2d`. The filters are a constant.
    pub fn convolve(
        &mut self,
        images: &Value,
        filters: &Value,
        geometry: Geometry,
    ) -> Result<Value> {
        let sides @ [.., rows, columns] = four_axes(filters, "the filters")?;
        let shape: [usize; 4] =
            Shape::new(four_axes(images, "the images")?, sides, geometry)?.output().into();
        let kind = Kind::Convolution(self.layer(filters)?, [rows, columns], geometry);
        self.push(kind, vec![images.clone()], shape.into(), Element::Float)
    }

    /// The largest value in each window.
    pub fn max_pool(&mut self, images: &Value, pooling: Pooling) -> Result<Value> {
        let shape: [usize; 4] = pooling.output(four_axes(images, "the images")?.into())?.into();
        self.push(Kind::MaxPool(pooling), vec![images.clone()], shape.into(), Element::Float)
    }

    fn layer(&self, weights: &Value) -> Result<Layer> {
        let stored = self.parameter_of(weights)?.clone();
        Ok(Layer { stored, view: weights.view.clone(), factors: Vec::new(), bias: Vec::new() })
    }
}
