//! The turns of a chat, from a keyboard or from a file however it was saved.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail};

/// Far more than any context holds. It stops an endless stream from filling the memory.
const LONGEST_LINE: usize = 1 << 24;

#[derive(Clone, Copy)]
enum Encoding {
    /// UTF-8, or Windows-1252 for a line that is not.
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

/// Lines that end in LF, CRLF or CR. It never reads past a line's end, so it suits a keyboard.
pub struct Lines<R> {
    input: R,
    encoding: Option<Encoding>,
    after_return: bool,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, encoding: None, after_return: false, number: 0 }
    }

    /// The number of the last line read, from 1.
    pub fn number(&self) -> usize {
        self.number
    }

    /// The next line that is not blank, without the space around it.
    pub fn next_turn(&mut self) -> Result<Option<String>> {
        loop {
            self.number += 1;
            let number = self.number;
            match self.next_line().with_context(|| format!("standard input, line {number}"))? {
                Some(line) if line.trim().is_empty() => {}
                line => return Ok(line.map(|line| line.trim().to_owned())),
            }
        }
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
        let mut units = Vec::new();
        loop {
            let Some(unit) = self.next_unit(encoding)? else {
                return Ok((!units.is_empty()).then(|| decode(&units, encoding)));
            };
            let after_return = std::mem::replace(&mut self.after_return, unit == 0x0d);
            match unit {
                0x0a if after_return => {}
                0x0a | 0x0d => return Ok(Some(decode(&units, encoding))),
                0 => bail!("it holds a zero byte, so it is not text"),
                _ if units.len() == LONGEST_LINE => {
                    bail!("it is longer than {LONGEST_LINE} characters")
                }
                unit => units.push(unit),
            }
        }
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

fn decode(units: &[u16], encoding: Encoding) -> String {
    let text = match encoding {
        Encoding::Utf16(_) => String::from_utf16_lossy(units),
        Encoding::Bytes => String::from_utf8(units.iter().map(|&unit| unit as u8).collect())
            .unwrap_or_else(|invalid| {
                encoding_rs::WINDOWS_1252.decode(invalid.as_bytes()).0.into_owned()
            }),
    };
    text.trim_start_matches('\u{feff}').to_owned()
}

#[cfg(test)]
mod tests {
    use super::Lines;

    fn turns(bytes: &[u8]) -> Vec<(usize, String)> {
        let mut lines = Lines::new(bytes);
        std::iter::from_fn(|| lines.next_turn().unwrap().map(|turn| (lines.number(), turn)))
            .collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_turns() {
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
            assert_eq!(turns(saved), [(1, "café".into()), (3, "it’s".into())]);
        }
    }

    #[test]
    fn binary_input_is_refused() {
        let error = Lines::new(&b"\n\x7fELF\0"[..]).next_turn().unwrap_err();
        assert!(format!("{error:#}").starts_with("standard input, line 2: it holds a zero byte"));
    }
}
