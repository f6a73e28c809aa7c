//! Finds a rank's share of its host's GPUs, on CUDA or Vulkan, and opens them. It keeps off those
//! that a user or a scheduler has hidden.
//!
//! ```
//! use convoy_backends::{Choice, Chooser, Kind, comm};
//!
//! let mut choice = Choice::default();
//! choice.kind = Kind::Cpu;
//! let job = comm::threads::Job::new(2.try_into()?);
//! let counts = job.run(|comm| Chooser::new(comm, drop).open(choice).map(|gpus| gpus.len()))?;
//! assert_eq!(counts, [0, 0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chooser;
mod error;
mod gpu;
mod opened;
mod visibility;

pub use chooser::{Choice, Chooser, Kind, Notice};
pub use error::Error;
pub use gpu::Gpu;
pub use opened::Opened;

// Their types are part of this crate's interface.
pub use {comm, conv, conv_cuda, conv_vulkan, graph};
