//! Streams NumPy's `.npy` files as `f32`, in constant memory.
//!
//! [`Reader`] takes every version of the format, either byte order, C or Fortran order, and floats,
//! integers or booleans of any width. [`Writer`] writes `float32` in C order, in any order of
//! pieces.
//!
//! ```
//! use convoy_npy::{Reader, Writer};
//!
//! let mut file = tempfile::NamedTempFile::new()?;
//! let mut writer = Writer::new(file.as_file_mut(), &[2, 2])?;
//! writer.write_at(2, &[3.0, 4.0])?;
//! writer.write_at(0, &[1.0, 2.0])?;
//!
//! let reader = Reader::open(file.path())?;
//! assert_eq!(reader.shape(), [2, 2]);
//! assert_eq!(reader.read_all()?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod element;
mod error;
mod fortran;
mod header;
mod reader;
mod stream;
mod writer;

pub use error::Error;
pub use header::shape_text;
pub use reader::Reader;
pub use writer::Writer;
