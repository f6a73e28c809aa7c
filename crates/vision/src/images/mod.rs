//! From paths to the tensors that a network takes.

mod decode;
mod kind;
mod listing;
mod preprocess;

pub use self::decode::MOST_PIXELS;
pub(crate) use self::decode::decode;
pub use self::listing::Images;
pub(crate) use self::preprocess::{Filter, Fit, Preprocessing, Rounding};
