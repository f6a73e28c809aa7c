//! An ONNX file as a network of [`arrays`].
//!
//! A [`Model`] is traced for inputs of known shapes, so the many nodes that only compute shapes leave
//! nothing to run. Its weights stay in their files until a network is loaded.
//!
//! ```no_run
//! use convoy_onnx::arrays::Network;
//! use convoy_onnx::arrays::graph::{Processor, conv, cpu_kernels::Isa, sched::Pool};
//!
//! let model = convoy_onnx::Model::open("resnet.onnx".as_ref())?;
//! let batched = model.plan(&[vec![1, 3, 224, 224]], &[0])?;
//!
//! let cpu = conv::Cpu::new(Pool::new(2.try_into()?)?, Isa::from_env()?);
//! let mut network = Network::new(&batched.plan, Processor::new(cpu, None), 1)?;
//! network.run(1, &[&vec![0.5; 3 * 224 * 224]])?;
//! println!("{:?}", network.output(0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batching;
mod call;
mod error;
mod lowering;
mod model;
mod operators;
mod proto;
mod tensors;

pub use batching::Batched;
pub use error::Error;
pub use model::{Declared, Model};
pub use operators::operators;

// Their types are part of this crate's interface.
pub use {arrays, hub};
