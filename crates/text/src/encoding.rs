//! The one place where bytes become text.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{UTF_8, UTF_16BE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// How a text was saved: as UTF-16 if a byte-order mark says so, and else as bytes for [`decode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Encoding {
    /// That of a text with no mark.
    pub const BYTES: Self = Self(UTF_8);

    /// That of a text which has this `start`, and the length of its mark.
    pub fn of(start: &[u8]) -> (Self, usize) {
        encoding_rs::Encoding::for_bom(start)
            .map_or((Self::BYTES, 0), |(it, mark)| (Self(it), mark))
    }

    /// The bytes in a code unit: one or two.
    pub fn unit_len(self) -> usize {
        if self == Self::BYTES { 1 } else { 2 }
    }

    /// The whole code units in `bytes`, for finding spaces and line ends without decoding.
    pub fn units(self, bytes: &[u8]) -> impl Iterator<Item = u16> + Clone {
        bytes.chunks_exact(self.unit_len()).map(move |unit| match *unit {
            [high, low] if self.0 == UTF_16BE => u16::from_be_bytes([high, low]),
            [low, high] => u16::from_le_bytes([low, high]),
            _ => unit[0].into(),
        })
    }

    /// `input`, which has no mark, with any UTF-16 turned into UTF-8. Bytes pass as they are.
    pub fn without_utf16<R: Read>(self, input: R) -> impl Read + use<R> {
        let utf16 = (self != Self::BYTES).then_some(self.0);
        DecodeReaderBytesBuilder::new().encoding(utf16).bom_sniffing(false).build(input)
    }

    /// Whole characters, which have no mark. What is damaged becomes U+FFFD.
    pub fn decode_strictly(self, bytes: &[u8]) -> Cow<'_, str> {
        self.0.decode_without_bom_handling(bytes).0
    }
}

/// A word or a line. It borrows UTF-8, and reads anything else as Windows-1252.
#[inline]
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::from)
}

/// A whole text without its mark, and with any UTF-16 turned into UTF-8. Its lines are for
/// [`decode`].
pub fn without_utf16<R: Read>(input: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
