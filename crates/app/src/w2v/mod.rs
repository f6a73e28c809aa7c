//! `convoy w2v`.

mod eval;
mod progress;
mod query;
mod saving;
mod train;

pub use self::eval::eval;
pub use self::query::{analogy, similar};
pub use self::train::train;
