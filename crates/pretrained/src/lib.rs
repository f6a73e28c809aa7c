//! Reads the files of a pretrained model in Hugging Face's layout: its text and JSON, however an
//! editor saved them, and its tensors, whole or in shards. What a failed download leaves behind is
//! recognised and named.
//!
//! ```no_run
//! use convoy_pretrained::{Tensors, read_json, hub};
//!
//! let files = hub::Hub::from_env().model("timm/resnet18.a1_in1k")?;
//! let config: serde_json::Value = read_json(&files.require("config.json")?)?;
//! let bias = Tensors::of_model(&files)?.take("fc.bias")?.read_all()?;
//! assert_eq!(config["num_classes"], bias.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod small_file;
mod tensor_file;
mod tensors;

pub use error::Error;
pub use small_file::{read_json, read_text, recognise_impostor};
pub use tensor_file::{Element, Tensor};
pub use tensors::Tensors;

// Their types are part of this crate's interface.
pub use hub;
