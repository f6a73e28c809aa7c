//! Models, images and jobs, through the public items.

mod images;
mod job;
mod logits;
mod model_files;

use std::num::NonZeroUsize;
use std::path::Path;

use convoy_vision::{Error, Model};
use sched::Pool;
use tempfile::TempDir;
use test_support::made_up_resnet;

fn open(folder: impl AsRef<Path>) -> Result<Model, Error> {
    Model::open(&hub::Hub::from_env(), folder)
}

fn tiny_model() -> Model {
    let folder = TempDir::new().unwrap();
    made_up_resnet::save_as_timm(folder.path(), &made_up_resnet::tensors());
    open(folder.path()).unwrap()
}

fn pool() -> Pool {
    Pool::new(NonZeroUsize::new(2).unwrap()).unwrap()
}

fn cpu() -> conv::Cpu {
    conv::Cpu::new(pool(), cpu_kernels::Isa::from_env().unwrap())
}

fn are_close(actual: &[f32], expected: &[f32]) -> bool {
    let expected = Vec::from_iter(expected.iter().copied().map(f64::from));
    conv::reference::relative_error(actual, &expected) < 1e-4
}
