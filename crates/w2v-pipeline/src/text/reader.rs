//! Reads parts of files as blocks that end between words.

use std::fs::File;
use std::io::{Read, Take};
use std::{mem, vec};

use encoding_rs::{Decoder, UTF_8};

use super::Part;
use super::split::is_space;
use crate::Error;

/// Small enough to stay in a core's cache from splitting to looking up.
const BLOCK_BYTES: usize = 32 << 10;

/// One pass over the parts. UTF-16 comes out as UTF-8, and each part ends with a line end.
pub(crate) struct Reader {
    parts: vec::IntoIter<Part>,
    open: Option<OpenPart>,
}

struct OpenPart {
    part: Part,
    file: Take<File>,
    utf16: Option<Decoder>,
    /// The start of a word that the last block stopped in.
    carried: Vec<u8>,
}

impl Reader {
    pub(crate) fn new(parts: Vec<Part>) -> Self {
        Self { parts: parts.into_iter(), open: None }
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
        open.read_into(&mut block)?;
        if open.file.limit() == 0 {
            block.push(b'\n');
            self.open = None;
        } else {
            open.carried = block.split_off(last_cut(&block));
        }
        Ok(Some(block))
    }
}

impl OpenPart {
    fn new(part: Part) -> Result<Self, Error> {
        let file = part.file.open_at(part.bytes.start)?.take(part.bytes.end - part.bytes.start);
        let encoding = part.file.encoding;
        let utf16 = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        Ok(Self { part, file, utf16, carried: Vec::new() })
    }

    fn read_into(&mut self, block: &mut Vec<u8>) -> Result<(), Error> {
        let start = block.len();
        let len = self.file.limit().min(BLOCK_BYTES as u64) as usize;
        block.resize(start + len, 0);
        self.file.read_exact(&mut block[start..]).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => self.part.file.error("it shrank during the run"),
            _ => self.part.file.error(error),
        })?;
        if let Some(decoder) = &mut self.utf16 {
            let units = block.split_off(start);
            block.resize(start + decoder.max_utf8_buffer_length(len).expect("blocks are small"), 0);
            let is_last = self.file.limit() == 0;
            let (_, _, written, _) = decoder.decode_to_utf8(&units, &mut block[start..], is_last);
            block.truncate(start + written);
        }
        Ok(())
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
