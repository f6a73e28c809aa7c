//! Text that can be read only from its start: a packed file, a pipe, or JSON Lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use super::file::{SNIFFED_BYTES, recognise};
use super::reader::last_cut;
use super::unpack::{peek, unpacked};
use super::{decode, is_line_end};
use crate::Error;

const PIECE_BYTES: usize = 64 << 10;
/// A line of JSON is parsed whole.
const LONGEST_RECORD: usize = 256 << 20;
/// If so many of the first lines lack the field, its name is wrong.
const PATIENCE: u64 = 1000;

pub(super) fn is_standard_input(path: &Path) -> bool {
    path == "-"
}

pub(super) struct TextStream<'a> {
    name: PathBuf,
    input: BufReader<Box<dyn Read>>,
    field: Option<&'a str>,
    /// Read, and not yet given out.
    carried: Vec<u8>,
    has_ended: bool,
    records: u64,
    /// The lines that were no JSON, or lacked the field.
    pub skipped: u64,
}

impl<'a> TextStream<'a> {
    pub fn open(path: &Path, field: Option<&'a str>) -> Result<Self, Error> {
        let name = if is_standard_input(path) { "standard input".as_ref() } else { path };
        let input = as_utf8(path).map_err(|error| Error::file(name, error))?;
        let (name, input) = (name.into(), BufReader::new(input));
        Ok(Self {
            name,
            input,
            field,
            carried: Vec::new(),
            has_ended: false,
            records: 0,
            skipped: 0,
        })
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
            self.has_ended = match self.field {
                Some(field) => !self.take_record(field)?,
                None => {
                    self.input.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut self.carried)?
                        == 0
                }
            };
            self.carried.extend(self.has_ended.then_some(b'\n'));
        }
        Ok(())
    }

    /// Returns false at the end.
    fn take_record(&mut self, field: &str) -> io::Result<bool> {
        let mut line = Vec::new();
        let goes_on = next_line(&mut self.input, &mut line, LONGEST_RECORD)?;
        // Files that were joined keep their byte-order marks.
        let line = decode(&line);
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !line.is_empty() {
            match text_of(&text::without_non_finite(line), field) {
                Some(text) => {
                    self.carried.extend(text.bytes().chain([b'\n']));
                    self.records += 1;
                }
                None => self.skipped += 1,
            }
        }
        match self.skipped {
            lines @ 1.. if self.records == 0 && (lines == PATIENCE || !goes_on) => {
                Err(io::Error::other(format!(
                    "none of its first {lines} line(s) is a JSON object with text in the field {field:?}"
                )))
            }
            _ => Ok(goes_on),
        }
    }
}

fn as_utf8(path: &Path) -> io::Result<Box<dyn Read>> {
    let input =
        if is_standard_input(path) { unpacked(io::stdin()) } else { unpacked(File::open(path)?) };
    let (head, input) = peek(input?, SNIFFED_BYTES)?;
    recognise(&head).map_err(io::Error::other)?;
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)))
}

/// A list of texts gives a line for each. A name like `a.b` may mean a field within a field.
fn text_of(line: &str, field: &str) -> Option<String> {
    let record: Value = serde_json::from_str(line).ok()?;
    match record.get(field).or_else(|| field.split('.').try_fold(&record, Value::get))? {
        Value::Array(texts) => {
            Some(texts.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join("\n"))
        }
        text => text.as_str().map(String::from),
    }
}

/// Reads up to a line end of any kind. Returns false at the end of the input.
pub(crate) fn next_line(
    input: &mut impl BufRead,
    line: &mut Vec<u8>,
    longest: usize,
) -> io::Result<bool> {
    line.clear();
    while line.len() < longest {
        let buffer = input.fill_buf()?;
        let (len, end) = (buffer.len(), buffer.iter().copied().position(is_line_end));
        line.extend_from_slice(&buffer[..end.unwrap_or(len)]);
        input.consume(end.map_or(len, |end| end + 1));
        if end.is_some() || len == 0 {
            return Ok(len > 0 || !line.is_empty());
        }
    }
    Err(io::Error::other(format!("it has a line of over {} MB", longest >> 20)))
}
