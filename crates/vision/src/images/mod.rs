//! From paths to the tensors that a network takes.

mod decode;
mod jpeg;
mod kind;
mod listing;
mod preprocess;
mod tiff;

pub(crate) use self::decode::Decoder;
pub use self::decode::MOST_PIXELS;
pub use self::listing::Images;
pub(crate) use self::preprocess::{Filter, Fit, Preprocessing, Rounding};
