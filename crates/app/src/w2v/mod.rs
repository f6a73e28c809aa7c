//! `convoy w2v`.

mod eval;
mod progress;
mod train;

pub use self::eval::eval;
pub use self::train::train;
