//! From paths to the tensors that a network takes.

mod decode;
mod jpeg;
mod kind;
mod listing;
mod preparation;
mod preprocess;
mod search;
mod tiff;

pub(crate) use self::decode::Decoder;
pub use self::decode::MOST_PIXELS;
pub use self::listing::{Listing, PathList};
pub use self::preparation::Preparation;
pub(crate) use self::preprocess::{Filter, Fit, Preprocessing, Rounding};
pub(crate) use self::search::Listed;
pub use self::search::{Images, Skipped};
