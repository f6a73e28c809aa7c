//! Decodes a text that is read at once.

use std::io::{Error, ErrorKind, Read, Result};

use encoding_rs::{Encoding, WINDOWS_1252};

/// All of `input`, with its line ends as they are. A zero byte is an error, and so is more than
/// `most_bytes`.
pub fn read_all(input: impl Read, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    if input.take(most_bytes.saturating_add(1)).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(Error::other(format!("it is longer than {most_bytes} bytes")));
    }
    let text = match Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode(&bytes).0.into_owned(),
        None => bytes.split_inclusive(|&byte| byte == b'\n').map(decode_bytes).collect(),
    };
    if text.contains('\0') { Err(not_text()) } else { Ok(text) }
}

/// UTF-8, or Windows-1252 for a line that is not.
pub(crate) fn decode_bytes(line: &[u8]) -> std::borrow::Cow<'_, str> {
    str::from_utf8(line)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(line).0, Into::into)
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
