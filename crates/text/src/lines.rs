//! Splits a stream into lines, and decodes each.

use std::io::{BufRead, Error, ErrorKind, Result};

use crate::whole::not_text;
use crate::{Encoding, decode};

/// Far more than a prompt or a label needs. It stops an endless stream from filling the memory.
const LONGEST_LINE: usize = 1 << 24;
/// The end of a longer line is no longer looked for.
const LONGEST_SKIPPED: usize = 1 << 30;

const LINE_FEED: u16 = 0x0a;
const RETURN: u16 = 0x0d;

/// A line that is not blank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Counted from 1, blank lines included.
    pub number: usize,
    /// Without the space around it.
    pub text: String,
}

/// The lines that are not blank. They end in LF, CRLF or CR.
///
/// It never reads past a line's end, so it suits a keyboard. An error names its line. One with a
/// zero byte is [`ErrorKind::InvalidData`], and one of more than 2²⁴ characters is
/// [`ErrorKind::FileTooLarge`]. After either, the next can still be read.
#[derive(Debug)]
pub struct Lines<R> {
    input: R,
    encoding: Option<Encoding>,
    after_return: bool,
    /// Whether the last line was given up before its end.
    is_within_line: bool,
    number: usize,
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        loop {
            self.number += 1;
            let number = self.number;
            return Some(match self.next_line().transpose()? {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => Ok(Line { number, text: line.trim().to_owned() }),
                Err(error) => Err(Error::new(error.kind(), format!("line {number}: {error}"))),
            });
        }
    }
}

impl<R: BufRead> Lines<R> {
    /// Reads nothing yet.
    pub fn new(input: R) -> Self {
        Self { input, encoding: None, after_return: false, is_within_line: false, number: 0 }
    }

    /// The number of the last line that was read.
    pub fn number(&self) -> usize {
        self.number
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        let encoding = match self.encoding {
            Some(encoding) => encoding,
            None => *self.encoding.insert(Encoding::of(self.input.fill_buf()?).0),
        };
        let mut bytes = Vec::new();
        if self.is_within_line {
            self.skip_line(encoding)?;
        }
        while let Some(unit) = self.next_unit(encoding, &mut bytes)? {
            let len = bytes.len() - encoding.unit_len();
            let after_return = std::mem::replace(&mut self.after_return, unit == RETURN);
            match unit {
                LINE_FEED if after_return => bytes.clear(),
                LINE_FEED | RETURN => return text_of(&bytes[..len], encoding).map(Some),
                _ if len == LONGEST_LINE * encoding.unit_len() => {
                    self.is_within_line = true;
                    let problem = format!("it is longer than {LONGEST_LINE} characters");
                    let is_binary = encoding.units(&bytes).any(|unit| unit == 0);
                    return Err(if is_binary {
                        not_text()
                    } else {
                        Error::new(ErrorKind::FileTooLarge, problem)
                    });
                }
                _ => {}
            }
        }
        (!bytes.is_empty()).then(|| text_of(&bytes, encoding)).transpose()
    }

    fn skip_line(&mut self, encoding: Encoding) -> Result<()> {
        let mut bytes = Vec::new();
        for _ in 0..LONGEST_SKIPPED {
            if let unit @ (None | Some(LINE_FEED | RETURN)) =
                self.next_unit(encoding, &mut bytes)?
            {
                (self.is_within_line, self.after_return) = (false, unit == Some(RETURN));
                return Ok(());
            }
            bytes.clear();
        }
        Err(Error::other("the line before it does not end"))
    }

    /// Also appends its bytes. A decoding reader would read ahead, and so wait for the keyboard.
    fn next_unit(&mut self, encoding: Encoding, bytes: &mut Vec<u8>) -> Result<Option<u16>> {
        let unit = &mut [0; 2][..encoding.unit_len()];
        match self.input.read_exact(unit) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            outcome => outcome?,
        }
        bytes.extend_from_slice(unit);
        Ok(encoding.units(unit).next())
    }
}

fn text_of(line: &[u8], encoding: Encoding) -> Result<String> {
    let text =
        if encoding == Encoding::BYTES { decode(line) } else { encoding.decode_strictly(line) };
    if text.contains('\0') {
        Err(not_text())
    } else {
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }
}

/// Reads bytes up to a line end of any kind, and faster than [`Lines`]. A CRLF gives an empty line
/// too. Returns false at the end of the input.
pub fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>, longest: usize) -> Result<bool> {
    line.clear();
    while line.len() < longest {
        let buffer = input.fill_buf()?;
        let (len, end) =
            (buffer.len(), buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r')));
        line.extend_from_slice(&buffer[..end.unwrap_or(len)]);
        input.consume(end.map_or(len, |end| end + 1));
        if end.is_some() || len == 0 {
            return Ok(len > 0 || !line.is_empty());
        }
    }
    Err(Error::other(format!("it has a line of over {} MB", longest >> 20)))
}

#[cfg(test)]
mod tests {
    use super::Lines;

    fn lines(bytes: &[u8]) -> Vec<(usize, String)> {
        Lines::new(bytes).map(Result::unwrap).map(|line| (line.number, line.text)).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines() {
        let utf16 = |split: fn(u16) -> [u8; 2]| {
            Vec::from_iter("\u{feff}café\r\n\r\nit’s\r\n".encode_utf16().flat_map(split))
        };
        for saved in [
            "café\n\nit’s\n".as_bytes(),
            "\u{feff}café \r\n \r\nit’s".as_bytes(),
            "café\r\rit’s\r".as_bytes(),
            b"caf\xe9\n\nit\x92s\n",
            &utf16(u16::to_le_bytes),
            &utf16(u16::to_be_bytes),
        ] {
            assert_eq!(lines(saved), [(1, "café".into()), (3, "it’s".into())]);
        }
    }

    #[test]
    fn binary_input_is_refused() {
        let error = Lines::new(&b"\n\x7fELF\0"[..]).next().unwrap().unwrap_err();
        assert!(error.to_string().starts_with("line 2: it holds a zero byte"));
    }
}
