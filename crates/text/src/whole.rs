//! Decodes a text that is read at once.

use std::io::{Error, ErrorKind, Read, Result};

use crate::{Encoding, decode};

/// All of `input`, with its line ends as they are. A zero byte is an error, and so is more than
/// `most_bytes`.
pub fn read_all(input: impl Read, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    if input.take(most_bytes.saturating_add(1)).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(Error::other(format!("it is longer than {most_bytes} bytes")));
    }
    let text = match Encoding::of(&bytes) {
        (_, 0) => bytes.split_inclusive(|&byte| byte == b'\n').map(decode).collect(),
        (encoding, mark) => encoding.decode_strictly(&bytes[mark..]).into_owned(),
    };
    if text.contains('\0') { Err(not_text()) } else { Ok(text) }
}

pub(crate) fn not_text() -> Error {
    Error::new(ErrorKind::InvalidData, "it holds a zero byte, so it is not text")
}

#[cfg(test)]
mod tests {
    use super::read_all;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let utf16 = Vec::from_iter("\u{feff} é\r\n".encode_utf16().flat_map(u16::to_be_bytes));
        for saved in [" é\r\n".as_bytes(), "\u{feff} é\r\n".as_bytes(), b" \xe9\r\n", &utf16] {
            assert_eq!(read_all(saved, 10).unwrap(), " é\r\n");
        }
        assert!(read_all(&b"a\0"[..], 10).is_err() && read_all(std::io::repeat(1), 10).is_err());
    }
}
