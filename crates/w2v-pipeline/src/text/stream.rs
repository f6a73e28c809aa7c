//! Text that can be read only from its start: a packed file, a pipe, or a field of records.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use text::{peek, unpacked};

use super::file::{SNIFFED_BYTES, recognise};
use super::is_line_end;
use super::reader::last_cut;
use super::records::Records;
use crate::Error;

const PIECE_BYTES: usize = 64 << 10;

pub(super) fn is_standard_input(path: &Path) -> bool {
    path == "-"
}

pub(super) struct TextStream<'a> {
    pub name: PathBuf,
    input: Input<'a>,
    /// Read, and not yet given out.
    carried: Vec<u8>,
    has_ended: bool,
}

enum Input<'a> {
    Text(Box<dyn Read>),
    Records(Records<'a>),
}

impl<'a> TextStream<'a> {
    pub fn open(path: &Path, field: Option<&'a str>) -> Result<Self, Error> {
        let name = if is_standard_input(path) { "standard input".as_ref() } else { path };
        let input = as_utf8(path).and_then(|input| match field {
            Some(field) => Records::new(input, field).map(Input::Records),
            None => Ok(Input::Text(input)),
        });
        let input = input.map_err(|error| Error::file(name, error))?;
        Ok(Self { name: name.into(), input, carried: Vec::new(), has_ended: false })
    }

    /// The start of what it will give out next.
    pub fn opening(&mut self) -> Result<Vec<u8>, Error> {
        self.fill().map_err(|error| Error::file(&self.name, error))?;
        Ok(self.carried[..self.carried.len().min(SNIFFED_BYTES as usize)].to_vec())
    }

    /// The records that were damaged, or lacked the field.
    pub fn skipped(&self) -> u64 {
        if let Input::Records(records) = &self.input { records.skipped } else { 0 }
    }

    /// It ends with a line, or within a very long line between two words.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.fill().map_err(|error| Error::file(&self.name, error))?;
        let most = &self.carried[..self.carried.len().min(PIECE_BYTES)];
        let end = most
            .iter()
            .rposition(|&byte| is_line_end(byte))
            .map_or_else(|| last_cut(most), |at| at + 1);
        let piece = Vec::from_iter(self.carried.drain(..end));
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    fn fill(&mut self) -> io::Result<()> {
        while self.carried.len() < PIECE_BYTES && !self.has_ended {
            self.has_ended = match &mut self.input {
                Input::Records(records) => !records.take(&mut self.carried)?,
                Input::Text(text) => {
                    text.take(PIECE_BYTES as u64).read_to_end(&mut self.carried)? == 0
                }
            };
            self.carried.extend(self.has_ended.then_some(b'\n'));
        }
        Ok(())
    }
}

fn as_utf8(path: &Path) -> io::Result<Box<dyn Read>> {
    let input =
        if is_standard_input(path) { unpacked(io::stdin()) } else { unpacked(File::open(path)?) };
    let (head, input) = peek(input?, SNIFFED_BYTES)?;
    recognise(&head)?;
    Ok(Box::new(text::without_utf16(input)))
}
