//! Reads text from a keyboard, a pipe or a file, however it was saved: as UTF-8, UTF-16
//! or Windows-1252, with or without a byte-order mark, and with any line ends.
//!
//! ```
//! let saved: &[u8] = b"caf\xe9\r\n\r\ntea";
//! let lines = convoy_text::Lines::new(saved).collect::<Result<Vec<_>, _>>()?;
//! assert_eq!((lines[0].number, &*lines[0].text), (1, "café"));
//! assert_eq!((lines[1].number, &*lines[1].text), (3, "tea"));
//! # Ok::<(), std::io::Error>(())
//! ```

mod encoding;
mod json;
mod lines;
#[cfg(feature = "packed")]
mod packed;
mod whole;

pub use encoding::{Encoding, decode, without_utf16};
pub use json::without_non_finite;
pub use lines::{Line, Lines, next_line};
#[cfg(feature = "packed")]
pub use packed::{is_packed, peek, unpacked};
pub use whole::read_all;
