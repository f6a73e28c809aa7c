//! `convoy w2v`.

mod eval;
mod init;
mod progress;
mod query;
mod saving;
mod train;
mod vector_file;

pub use self::eval::eval;
pub use self::query::{analogy, similar};
pub use self::train::train;
pub use self::vector_file::words_path;
