//! Runs compute shaders on any Vulkan 1.1 device. The crate builds with no Vulkan at hand, and looks
//! for the loader at run time.
//!
//! A [`Device`] makes [`Tensor`]s. An [`Algorithm`] is a shader with its tensors and constants. A
//! [`Sequence`] records uploads, dispatches and downloads, and is submitted once, or becomes a
//! [`Recording`]. Each object keeps alive whatever it needs, so they can be dropped in any order.
//!
//! `scale_and_add.rs`, among the examples of `convoy-conv-vulkan`, shows all of it in twenty lines.
//!
//! ```
//! let adapters = convoy_vulkan::Vulkan::load()?.adapters()?;
//! assert_eq!(adapters[0].open()?.adapter().name(), adapters[0].name());
//! # Ok::<(), convoy_vulkan::Error>(())
//! ```

mod adapter;
mod algorithm;
mod cache;
mod device;
mod error;
mod features;
mod instance;
mod reflect;
mod sequence;
mod submission;

pub use adapter::{Adapter, DeviceKind, Limits};
pub use algorithm::{Algorithm, Constant};
pub use device::{Device, Tensor};
pub use error::Error;
pub use features::Features;
pub use instance::{Messages, Validation, Vulkan};
pub use sequence::{Download, Sequence};
pub use submission::{Finished, Recording, Submission};
