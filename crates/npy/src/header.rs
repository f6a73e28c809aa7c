//! The header: a magic string, a version, and a Python dictionary with three keys.
//!
//! It is parsed here because `npyz` multiplies a shape without checking for overflow.

use std::fmt::Display;
use std::io::Read;

use crate::Error;
use crate::element::Element;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// Only records with many fields need long headers.
const LONGEST: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Header {
    pub element: Element,
    pub is_fortran: bool,
    pub shape: Vec<usize>,
    /// Its own bytes.
    pub len: u64,
    pub data_len: u64,
}

/// A shape as NumPy prints it: `(2, 3)`, or `(5,)`.
pub fn shape_text(shape: &[impl Display]) -> String {
    let sizes = Vec::from_iter(shape.iter().map(ToString::to_string)).join(", ");
    format!("({sizes}{})", if shape.len() == 1 { "," } else { "" })
}

impl Header {
    pub fn read(file: &mut impl Read) -> Result<Self, Error> {
        let mut take = |len: u64| {
            let mut bytes = Vec::new();
            file.take(len).read_to_end(&mut bytes).map(|_| bytes)
        };
        let start = take(8)?;
        let width = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some(&[major, minor]) => return Err(Error::Version(major, minor)),
            Some(_) => return Err(Error::Header("the file ends within it")),
            None => return Err(Error::NotNpy(guess(&start))),
        };
        let mut take_whole = |len| match take(len)? {
            bytes if bytes.len() as u64 == len => Ok(bytes),
            _ => Err(Error::Header("the file ends within it")),
        };
        let len = take_whole(width)?.iter().rfold(0, |len, &byte| len << 8 | u64::from(byte));
        if len > LONGEST {
            return Err(Error::Header("it is over a megabyte long"));
        }
        Self::parse(&String::from_utf8_lossy(&take_whole(len)?), 8 + width + len)
    }

    fn parse(text: &str, len: u64) -> Result<Self, Error> {
        let text = text.replace('"', "'");
        let value_of =
            |key| Some(text.split_once(key)?.1.trim_start().strip_prefix(':')?.trim_start());

        let description = value_of("'descr'").ok_or(Error::Header("it has no element type"))?;
        let description =
            enclosed(description, '\'', '\'').ok_or(Error::Element("a record".into()))?;
        let element = Element::parse(description);
        let element =
            element.ok_or_else(|| Error::Element(format!("'{}'", description.escape_debug())))?;

        let is_fortran = match value_of("'fortran_order'") {
            Some(value) if value.starts_with("True") => true,
            Some(value) if value.starts_with("False") => false,
            _ => return Err(Error::Header("it gives no order")),
        };

        let sizes = value_of("'shape'").and_then(|value| enclosed(value, '(', ')'));
        let sizes = sizes.ok_or(Error::Header("it has no shape"))?.trim().split_terminator(',');
        // Python 2 wrote an L after each.
        let sizes: Result<Vec<u64>, _> =
            sizes.map(|size| size.trim().trim_end_matches('L').parse()).collect();
        let sizes = sizes.map_err(|_| Error::Header("its shape is not made of 64-bit sizes"))?;

        // As floats, the elements must be addressable too; and a zero does not excuse the others.
        let widest = element.bytes.max(size_of::<f32>()) as u64;
        let bytes = sizes.iter().try_fold(widest, |bytes, &size| bytes.checked_mul(size.max(1)));
        if bytes.is_none_or(|bytes| isize::try_from(bytes).is_err()) {
            return Err(Error::TooLarge(sizes));
        }
        let data_len = sizes.iter().product::<u64>() * element.bytes as u64;
        let shape = sizes.iter().map(|&size| size as usize).collect();
        Ok(Self { element, is_fortran, shape, len, data_len })
    }
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.split_once(close)?.0)
}

fn guess(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        [b'P', b'K', ..] => "it is a zip archive, as of numpy.savez or torch.save; use numpy.save",
        [0x1f, 0x8b, ..] => "it is packed with gzip; unpack it first",
        _ => "it does not start as numpy.save writes",
    }
}

/// For elements with a `code` such as `f4`, in this machine's byte order and in C order. `None` if the
/// shape has thousands of dimensions.
pub(crate) fn written(code: &str, shape: &[usize]) -> Option<Vec<u8>> {
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {}, }}",
        shape_text(shape)
    );
    let before = MAGIC.len() + 4;
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let len_bytes = u16::try_from(len).ok()?.to_le_bytes();
    Some([MAGIC, &[1, 0], &len_bytes, format!("{text:<0$}\n", len - 1).as_bytes()].concat())
}
