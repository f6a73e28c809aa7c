//! One column of a CSV or TSV file.

use std::io::{self, Read, Take};
use std::path::Path;

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::decode;
use super::records::{LONGEST_RECORD, Record};

const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// For a table of one column, whose text need not be quoted for its commas.
const NO_DELIMITER: u8 = 0x1f;
/// A title, notes and blank lines may stand above the header.
const MOST_LINES_ABOVE: usize = 20;

pub(super) fn is_named_so(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split('.').skip(1).any(|extension| ["csv", "tsv"].contains(&extension))
}

fn reader<R: Read>(input: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(input)
}

/// The one that gives most rows of `opening` the same two or more cells. In prose, a space follows a
/// comma, and a tab indents.
pub(super) fn guess_delimiter(opening: &str) -> Option<u8> {
    DELIMITERS.into_iter().find(|&delimiter| {
        let rows = Vec::from_iter(
            reader(opening.as_bytes(), delimiter).into_records().flatten().take(100),
        );
        let width = rows.get(rows.len() / 2).map_or(0, csv::StringRecord::len);
        let is_prose = |row: &csv::StringRecord| {
            row[0].is_empty() || row.iter().skip(1).all(|cell| cell.starts_with(' '))
        };
        let fitting = rows.iter().filter(|row| row.len() == width && !is_prose(row)).count();
        width > 1 && fitting >= 3 && 3 * fitting >= 2 * rows.len()
    })
}

/// Where the column lies.
pub(super) struct Header {
    /// The bytes before the first row of data.
    len: usize,
    delimiter: u8,
    /// Empty if there is no header.
    names: ByteRecord,
    width: usize,
    column: usize,
}

impl Header {
    /// `name` is in the header, maybe in another case. In a table without one, it is a number from 1.
    pub fn find(opening: &[u8], name: &str) -> Option<Self> {
        let first_row =
            |line: &[u8], delimiter| reader(line, delimiter).into_byte_records().next()?.ok();
        let (mut len, mut alone) = (0, None);
        for line in
            opening.split_inclusive(|&byte| super::is_line_end(byte)).take(2 * MOST_LINES_ABOVE)
        {
            len += line.len();
            if line.trim_ascii_start().starts_with(b"{") {
                return alone;
            }
            for delimiter in DELIMITERS {
                let Some(names) = first_row(line, delimiter) else { continue };
                let cells = Vec::from_iter(names.iter().map(|cell| decode(cell).trim().to_owned()));
                let exact = cells.iter().position(|cell| cell == name);
                let column = exact.or_else(|| {
                    cells.iter().position(|it| it.to_lowercase() == name.to_lowercase())
                });
                match (column, names.len()) {
                    (None, _) => {}
                    // It may be a title.
                    (Some(column), 1) => {
                        _ = alone.get_or_insert(Self {
                            len,
                            delimiter: NO_DELIMITER,
                            names,
                            width: 1,
                            column,
                        });
                    }
                    (Some(column), width) => {
                        return Some(Self { len, delimiter, names, width, column });
                    }
                }
            }
        }
        alone.or_else(|| {
            let (column, delimiter) =
                (name.parse::<usize>().ok()?.checked_sub(1)?, guess_delimiter(&decode(opening))?);
            let width = first_row(opening, delimiter)?.len();
            (column < width).then(|| Self {
                len: 0,
                delimiter,
                names: ByteRecord::new(),
                width,
                column,
            })
        })
    }

    /// `None` for a row that holds no data.
    fn pick(&self, cells: &[&[u8]]) -> Option<Record> {
        let used = cells.iter().rposition(|cell| !cell.trim_ascii().is_empty())? + 1;
        // Files that were joined keep their headers.
        if self.names.iter().eq(cells.iter().copied()) {
            return None;
        }
        Some(match cells.get(self.column).filter(|cell| !cell.trim_ascii().is_empty()) {
            Some(cell) if used <= self.width => Record::Text(cell.to_vec()),
            // Further cells come from delimiters that were not quoted, most likely in the text.
            Some(_) if self.column + 1 == self.width => {
                Record::Text(cells[self.column..used].join(&self.delimiter))
            }
            _ => Record::Unusable,
        })
    }
}

pub(super) struct Column {
    header: Header,
    rows: Reader<Take<Box<dyn Read>>>,
    row: ByteRecord,
}

impl Column {
    /// `input` is the whole file.
    pub fn new(mut input: Box<dyn Read>, header: Header) -> io::Result<Self> {
        io::copy(&mut input.by_ref().take(header.len as u64), &mut io::sink())?;
        Ok(Self { rows: reader(input.take(0), header.delimiter), header, row: ByteRecord::new() })
    }

    /// Those of one row, or `None` at the end.
    pub fn next(&mut self) -> io::Result<Option<Vec<Record>>> {
        self.rows.get_mut().set_limit(LONGEST_RECORD as u64);
        if !self.rows.read_byte_record(&mut self.row)? {
            return Ok(None);
        } else if self.rows.get_ref().limit() == 0 {
            let most = LONGEST_RECORD >> 20;
            return Err(io::Error::other(format!(
                "it has a row of over {most} MB: is a quote not closed?"
            )));
        }
        let (header, cells) = (&self.header, Vec::from_iter(&self.row));
        // Many TSV files quote nothing. A text that begins with a quote then swallows the next rows.
        let has_swallowed =
            |cell: &&[u8]| cell.contains(&b'\t') && cell.iter().copied().any(super::is_line_end);
        if header.delimiter == b'\t' && cells.iter().any(has_swallowed) {
            let whole = cells.join(&b'\t');
            let lines = whole.split(|&byte| super::is_line_end(byte));
            let rows = lines.map(|line| Vec::from_iter(line.split(|&byte| byte == b'\t')));
            return Ok(Some(rows.filter_map(|cells| header.pick(&cells)).collect()));
        }
        Ok(Some(header.pick(&cells).into_iter().collect()))
    }
}
