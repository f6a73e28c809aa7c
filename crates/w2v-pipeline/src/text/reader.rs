//! Reads parts of files as blocks that end between words.

use std::fs::File;
use std::io::{self, Read, Take};
use std::{mem, vec};

use super::Part;
use super::split::{is_line_end, is_space};
use crate::Error;

/// Small enough to stay in a core's cache from splitting to looking up.
const BLOCK_BYTES: usize = 32 << 10;

/// One pass over the parts. UTF-16 comes out as UTF-8, and each part ends with a line end.
pub(crate) struct Reader {
    parts: vec::IntoIter<Part>,
    open: Option<OpenPart>,
    /// Whether blocks end with a line where they can.
    keeps_lines: bool,
}

struct OpenPart {
    part: Part,
    input: Box<dyn Read + Send>,
    /// The start of a word that the last block stopped in.
    carried: Vec<u8>,
}

impl Reader {
    pub(crate) fn new(parts: Vec<Part>, keeps_lines: bool) -> Self {
        Self { parts: parts.into_iter(), open: None, keeps_lines }
    }

    pub(crate) fn next_block(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let open = match &mut self.open {
            Some(open) => open,
            None => match self.parts.next() {
                Some(part) => self.open.insert(OpenPart::new(part)?),
                None => return Ok(None),
            },
        };
        let mut block = mem::take(&mut open.carried);
        if open.read_into(&mut block)? < BLOCK_BYTES {
            block.push(b'\n');
            self.open = None;
        } else {
            let line_end = self
                .keeps_lines
                .then(|| block.iter().rposition(|&byte| is_line_end(byte)))
                .flatten();
            open.carried = block.split_off(line_end.map_or_else(|| last_cut(&block), |at| at + 1));
        }
        Ok(Some(block))
    }
}

impl OpenPart {
    fn new(part: Part) -> Result<Self, Error> {
        let file = part.file.open_at(part.bytes.start)?.take(part.bytes.end - part.bytes.start);
        let input = Box::new(part.file.encoding.without_utf16(Whole(file)));
        Ok(Self { part, input, carried: Vec::new() })
    }

    /// Returns how many bytes it has added.
    fn read_into(&mut self, block: &mut Vec<u8>) -> Result<usize, Error> {
        block.reserve_exact(BLOCK_BYTES + 1);
        let mut next = self.input.by_ref().take(BLOCK_BYTES as u64);
        next.read_to_end(block).map_err(|error| self.part.file.error(error))
    }
}

/// Fails if the file ends before the part does.
struct Whole(Take<File>);

impl Read for Whole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("it shrank during the run"))
            }
            len => Ok(len),
        }
    }
}

/// After the last space. Text with none, as Chinese may be, is cut between two characters.
pub(super) fn last_cut(block: &[u8]) -> usize {
    let after_space = block.iter().rposition(|&byte| is_space(byte)).map(|at| at + 1);
    after_space.unwrap_or_else(|| {
        let continuing = block.iter().rev().take(3).take_while(|&&byte| byte & 0xc0 == 0x80);
        block.len().saturating_sub(continuing.count() + 1)
    })
}
