//! One convolution over many ranks and devices.
//!
//! Rank 0 is the [`Leader`]: it broadcasts the filters, hands out the batch in chunks as ranks come
//! free, computes chunks itself, and gathers the results. Every other rank is a [`Follower`].
//! Within a rank, [`Devices`] divides the filters. Memory does not depend on the batch or the number
//! of ranks. [`FileJob`] leads from one file to another, and also divides large images by rows.
//!
//! ```
//! use convoy_conv_dist::comm::{Rank, threads};
//! use convoy_conv_dist::conv::{Cpu, Geometry, Layer, Shape, cpu_kernels, sched};
//! use convoy_conv_dist::{BoxedError, Device, Follower, Leader};
//!
//! let outputs = threads::Job::new(2.try_into()?).run(|comm| {
//!     let cpu = Cpu::new(sched::Pool::new(1.try_into()?)?, cpu_kernels::Isa::from_env()?);
//!     let mut output = [0.0; 3];
//!     if comm.rank() == Rank::ROOT {
//!         // Three images of one pixel, and a filter that doubles.
//!         let shape = Shape::new([3, 1, 1, 1], [1, 1, 1, 1], Geometry::default())?;
//!         let layer = Layer::new(shape, &[2.0])?;
//!         let mut leader = Leader::new(comm, &layer, vec![Device::new(cpu)])?;
//!         leader.run_in_memory(&[1.0, 2.0, 3.0], &mut output)?;
//!     } else {
//!         Follower::new(comm, vec![Device::new(cpu)])?.run()?;
//!     }
//!     Ok::<_, BoxedError>(output)
//! })?;
//! assert_eq!(outputs[0], [2.0, 4.0, 6.0]);
//! # Ok::<(), BoxedError>(())
//! ```

mod arrays;
mod chunks;
mod devices;
mod error;
mod files;
mod follower;
mod leader;
mod padding;
mod party;
mod syncer;

pub use arrays::{ArrayError, FileJob};
pub use devices::{Device, Devices, share_of_devices};
pub use error::{BoxedError, Error};
pub use follower::Follower;
pub use leader::{Leader, Report};
pub use padding::Padding;

// Their types are part of this crate's interface.
pub use {comm, conv};
