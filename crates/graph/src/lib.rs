//! A compute graph of typed tensors, in which send and receive are nodes.
//!
//! Each rank builds its own part of a [`Graph`]. [`Executor::new`] orders the nodes by their
//! dependencies, checks the ranks' sends against their receives, and plans the buffers. After
//! that a run allocates nothing, and its sends go on while the rank computes. The number of rows
//! may change from run to run; a node with none is skipped.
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

mod error;
mod executor;
mod graph;
mod layers;
mod links;
mod memory;
mod outbox;
mod plan;
mod tensor;

pub use error::Error;
pub use executor::Executor;
pub use graph::{Graph, Operation};
pub use memory::{Inputs, Tile, View};
pub use tensor::{Element, Rows, Tensor};

// Their types are part of this crate's interface.
pub use {comm, cpu_kernels, sched};
