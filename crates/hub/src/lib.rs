//! A model's files, from a folder or through the standard Hugging Face cache.
//!
//! A file in the cache is used without asking the network. Processes that share a cache fetch a
//! missing one once, also where the file system has no locks. A broken download is resumed, and
//! checked against the hub's hash before it counts.
//!
//! ```no_run
//! use convoy_hub::Hub;
//!
//! let hub = Hub::from_env().on_progress(|p| eprintln!("{}: {} of {}", p.file, p.done, p.total));
//! let model = hub.model("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let config = std::fs::read_to_string(model.require("config.json")?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod checksum;
mod claim;
mod client;
mod environment;
mod error;
mod files;
mod hub;
mod retry;

pub use error::Error;
pub use files::ModelFiles;
pub use hub::{Hub, Progress};
pub use retry::Retry;
