//! Networks as functions of arrays of any rank.
//!
//! A [`Trace`] is given NumPy's operations for one *item*, such as an image or a sentence, and computes
//! at once whatever is constant. [`Trace::finish`] fuses the rest into a [`Plan`]. A [`Network`] runs
//! that for a batch of items on one processor, and a [`Job`] streams any number through all ranks.
//!
//! All values travel as `f32`. An integer is the [bits of an `i32`](from_integer).
//!
//! ```
//! use convoy_arrays::graph::{Processor, conv, cpu_kernels::Isa, sched::Pool};
//! use convoy_arrays::{Binary, Element, Network, Trace};
//!
//! let mut trace = Trace::new();
//! let x = trace.input(&[2, 2], Element::Float)?;
//! let symmetric = trace.binary(Binary::Add, &x, &x.transposed(&[1, 0])?)?;
//!
//! let cpu = conv::Cpu::new(Pool::new(1.try_into()?)?, Isa::from_env()?);
//! let mut network = Network::new(&trace.finish(vec![symmetric])?, Processor::new(cpu, None), 1)?;
//! network.run(1, &[&[1.0, 2.0, 3.0, 4.0]])?;
//! assert_eq!(network.output(0), [2.0, 5.0, 5.0, 8.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod functions;
mod interpolation;
mod job;
mod layers;
mod network;
mod passes;
mod plan;
mod trace;
mod value;

pub use error::Error;
pub use graph::array::{Binary, Curve, Unary, from_integer, to_integer};
pub use interpolation::Filter;
pub use job::Job;
pub use network::Network;
pub use passes::Squashing;
pub use plan::{Plan, Port};
pub use trace::Trace;
pub use value::{Element, Value};

// Their types are part of this crate's interface.
pub use {dealer, graph};
