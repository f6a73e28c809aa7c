//! A backend whose type is chosen at run time.

use std::any::Any;

use crate::{Backend, Error, Layer, Pooling, TensorShape};

/// Any backend, as [`erase`] makes it.
pub type AnyBackend = Box<dyn Backend<Tensor = Erased, Plan = Erased>>;

/// A tensor or a plan of an [`AnyBackend`].
#[derive(Debug)]
pub struct Erased(Box<dyn Any + Send>);

/// Hides a backend's type, and those of its tensors and plans.
pub fn erase(backend: impl Backend + 'static) -> AnyBackend {
    Box::new(Erasing(backend))
}

impl Erased {
    /// Of a tensor that was made for the backend behind an [`AnyBackend`].
    pub fn new(value: impl Any + Send) -> Self {
        Self(Box::new(value))
    }

    fn get<T: Any>(&self) -> Result<&T, Error> {
        self.0.downcast_ref().ok_or_else(foreign)
    }

    fn get_mut<T: Any>(&mut self) -> Result<&mut T, Error> {
        self.0.downcast_mut().ok_or_else(foreign)
    }
}

fn foreign() -> Error {
    Error::Device("a tensor or a plan belongs to another backend".into())
}

struct Erasing<B>(B);

impl<B: Backend + 'static> Backend for Erasing<B> {
    type Tensor = Erased;
    type Plan = Erased;

    fn name(&self) -> String {
        self.0.name()
    }

    fn allocate(&mut self, shape: TensorShape) -> Result<Erased, Error> {
        self.0.allocate(shape).map(Erased::new)
    }

    fn upload(&mut self, values: &[f32], tensor: &mut Erased) -> Result<(), Error> {
        self.0.upload(values, tensor.get_mut()?)
    }

    fn download(&mut self, tensor: &Erased, values: &mut [f32]) -> Result<(), Error> {
        self.0.download(tensor.get()?, values)
    }

    fn plan(&mut self, layer: &Layer) -> Result<Erased, Error> {
        self.0.plan(layer).map(Erased::new)
    }

    fn describe(&self, plan: &Erased) -> String {
        plan.get().map_or_else(|error| error.to_string(), |plan| self.0.describe(plan))
    }

    fn convolve(
        &mut self,
        plan: &Erased,
        input: &Erased,
        residual: Option<&Erased>,
        output: &mut Erased,
    ) -> Result<(), Error> {
        let residual = residual.map(Erased::get).transpose()?;
        self.0.convolve(plan.get()?, input.get()?, residual, output.get_mut()?)
    }

    fn convolve_host(
        &mut self,
        plan: &Erased,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.0.convolve_host(plan.get()?, input, output)
    }

    fn max_pool(
        &mut self,
        pooling: &Pooling,
        input: &Erased,
        output: &mut Erased,
    ) -> Result<(), Error> {
        self.0.max_pool(pooling, input.get()?, output.get_mut()?)
    }

    fn global_average_pool(&mut self, input: &Erased, output: &mut Erased) -> Result<(), Error> {
        self.0.global_average_pool(input.get()?, output.get_mut()?)
    }
}
