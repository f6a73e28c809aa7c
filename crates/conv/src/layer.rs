//! A convolution with its weights.

use crate::{Error, Shape};

/// What is applied last, after the bias and the residual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    Identity,
    /// Negative values become zero. A NaN stays.
    Relu,
}

impl Activation {
    /// For backends: results below this are raised to it.
    pub fn floor(self) -> f32 {
        match self {
            Self::Identity => f32::NEG_INFINITY,
            Self::Relu => 0.0,
        }
    }
}

/// What a [`Backend`](crate::Backend) plans: `activation(convolution + bias + residual)`.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    shape: Shape,
    filters: &'a [f32],
    bias: Option<&'a [f32]>,
    activation: Activation,
}

impl<'a> Layer<'a> {
    /// `filters` are in KCRS order.
    pub fn new(shape: Shape, filters: &'a [f32]) -> Result<Self, Error> {
        Error::check_len("filter", filters.len(), shape.filter().iter().product())?;
        Ok(Self { shape, filters, bias: None, activation: Activation::Identity })
    }

    /// Adds one number to all outputs of each filter.
    pub fn with_bias(self, bias: &'a [f32]) -> Result<Self, Error> {
        Error::check_len("bias", bias.len(), self.shape.output().channels)?;
        Ok(Self { bias: Some(bias), ..self })
    }

    /// Replaces the activation, which at first is none.
    pub fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The sizes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// All weights, in KCRS order.
    pub fn filters(&self) -> &'a [f32] {
        self.filters
    }

    /// One number for each filter: zero, where none was given.
    pub fn bias(&self) -> Vec<f32> {
        self.bias.map_or_else(|| vec![0.0; self.shape.output().channels], Vec::from)
    }

    /// What is applied last.
    pub fn activation(&self) -> Activation {
        self.activation
    }

    /// The weights of filter number `index`.
    pub(crate) fn filter(&self, index: usize) -> &'a [f32] {
        &self.filters[index * self.shape.depth()..][..self.shape.depth()]
    }
}
