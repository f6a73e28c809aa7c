//! Reads GGUF files of versions 2 and 3, whole or split, through memory maps.
//!
//! Opening checks the headers, and that each tensor lies within its file. Texts, arrays and tensors
//! stay in the map, so nothing is read before it is used, and no allocation is larger than the
//! file.
//!
//! ```no_run
//! let model = convoy_gguf::Gguf::open("model.gguf")?;
//! println!("{:?}", model.get("general.architecture").and_then(|value| value.as_str()));
//! for tensor in model.tensors() {
//!     println!("{}: {:?} of {}", tensor.name(), tensor.shape(), tensor.kind());
//! }
//! # Ok::<(), convoy_gguf::Error>(())
//! ```

mod cursor;
mod error;
mod model;
mod outline;
mod part;
mod tensor;
mod value;

pub use error::{Error, Problem};
pub use model::{Gguf, part_names};
pub use outline::Outline;
pub use tensor::{Tensor, TensorType};
pub use value::{Array, Value};
