//! A compute graph whose operations are data, for any device and any number of ranks.
//!
//! A [`Graph`] holds [operations](op) with handles on their [weights](Parameter), and prints
//! itself. Passes fuse its nodes, split it over [ranks](Graph::split_over_ranks) or
//! [teams](Graph::split_over_teams) of them, place it on
//! [devices](Device) and plan its memory. A [`Program`] runs the result in one process, and an
//! [`Executor`] adds the messages between ranks. After that a run on the CPU allocates nothing, and
//! its sends go on while the rank computes. The number of rows may change from run to run; a node
//! with none is skipped.
//!
//! ```
//! use convoy_graph::comm::{Rank, Tag, threads};
//! use convoy_graph::{Executor, Graph, cpu_kernels, sched};
//!
//! const NORMED: Tag<f32> = Tag::new(0);
//!
//! let results = threads::Job::new(2.try_into()?).run(|comm| {
//!     let mut pool = sched::Pool::new(1.try_into()?)?;
//!     let mut graph = Graph::new(cpu_kernels::Isa::from_env()?);
//!     let rows = graph.rows(1);
//!     let tensor = if comm.rank() == Rank::ROOT {
//!         let input = graph.input(rows, 2);
//!         let normed = graph.rms_norm(input, vec![1.0, 10.0], 0.0)?;
//!         graph.send(normed, Rank(1), NORMED);
//!         input
//!     } else {
//!         let received = graph.receive(Rank::ROOT, NORMED, rows, 2);
//!         graph.keep(received)
//!     };
//!     let mut executor = Executor::new(graph, comm, &pool)?;
//!     executor.values_mut(tensor).fill(4.0);
//!     executor.run(&mut pool)?;
//!     executor.flush()?;
//!     Ok::<_, Box<dyn std::error::Error>>(executor.values(tensor).to_vec())
//! })?;
//! assert_eq!(results[1], [1.0, 10.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod array;
pub mod conformance;
mod conv_device;
mod cpu;
mod device;
mod error;
mod executor;
mod graph;
mod host;
mod layers;
mod links;
mod listing;
mod node;
pub mod op;
mod parameter;
mod passes;
mod post;
mod processor;
mod program;
mod team;
mod tensor;

pub use conv_device::ConvDevice;
pub use cpu::{Cpu, Inputs, Tile, View};
pub use device::{Accelerator, Device, DeviceMemory};
pub use error::{BoxedError, Error};
pub use executor::Executor;
pub use graph::Graph;
pub use host::Operation;
pub use layers::{Paging, Routes, Source, States};
pub use node::{Node, NodeId};
pub use parameter::{Parameter, Storage};
pub use passes::Shard;
pub use processor::Processor;
pub use program::Program;
pub use team::Team;
pub use tensor::{Element, Rows, Tensor};

// Their types are part of this crate's interface.
pub use {comm, conv, cpu_kernels, sched};
