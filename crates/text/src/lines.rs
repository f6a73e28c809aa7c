//! Splits a stream into lines, and decodes each.

use std::io::{BufRead, Error, ErrorKind, Read, Result};

use crate::whole::{decode_bytes, not_text};

/// Far more than a prompt or a label needs. It stops an endless stream from filling the memory.
const LONGEST_LINE: usize = 1 << 24;
/// The end of a longer line is no longer looked for.
const LONGEST_SKIPPED: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    /// UTF-8, or Windows-1252 for a line that is not.
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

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
            None => match self.input.fill_buf()? {
                [] => return Ok(None),
                [0xff, 0xfe, ..] => Encoding::Utf16(u16::from_le_bytes),
                [0xfe, 0xff, ..] => Encoding::Utf16(u16::from_be_bytes),
                _ => Encoding::Bytes,
            },
        };
        self.encoding = Some(encoding);
        if self.is_within_line {
            self.skip_line(encoding)?;
        }
        let mut units = Vec::new();
        loop {
            let Some(unit) = self.next_unit(encoding)? else {
                return (!units.is_empty()).then(|| decode(&units, encoding)).transpose();
            };
            let after_return = std::mem::replace(&mut self.after_return, unit == 0x0d);
            match unit {
                0x0a if after_return => {}
                0x0a | 0x0d => return decode(&units, encoding).map(Some),
                _ if units.len() == LONGEST_LINE => {
                    self.is_within_line = true;
                    let problem = format!("it is longer than {LONGEST_LINE} characters");
                    let too_long = Error::new(ErrorKind::FileTooLarge, problem);
                    return Err(if units.contains(&0) { not_text() } else { too_long });
                }
                unit => units.push(unit),
            }
        }
    }

    fn skip_line(&mut self, encoding: Encoding) -> Result<()> {
        for _ in 0..LONGEST_SKIPPED {
            if let unit @ (None | Some(0x0a | 0x0d)) = self.next_unit(encoding)? {
                (self.is_within_line, self.after_return) = (false, unit == Some(0x0d));
                return Ok(());
            }
        }
        Err(Error::other("the line before it does not end"))
    }

    fn next_unit(&mut self, encoding: Encoding) -> Result<Option<u16>> {
        let mut bytes = (&mut self.input).bytes();
        let Some(first) = bytes.next().transpose()? else { return Ok(None) };
        Ok(match encoding {
            Encoding::Bytes => Some(first.into()),
            Encoding::Utf16(join) => bytes.next().transpose()?.map(|second| join([first, second])),
        })
    }
}

fn decode(units: &[u16], encoding: Encoding) -> Result<String> {
    let text = match encoding {
        Encoding::Utf16(_) => String::from_utf16_lossy(units),
        Encoding::Bytes => {
            decode_bytes(&Vec::from_iter(units.iter().map(|&unit| unit as u8))).into_owned()
        }
    };
    if text.contains('\0') {
        Err(not_text())
    } else {
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }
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
