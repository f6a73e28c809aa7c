//! One field of each record, in JSON Lines or in a table.

use std::io::{self, BufReader, Read};

use serde_json::Value;

use super::table::{Column, Header};
use text::peek;
use text::{decode, next_line};

/// A record is parsed whole.
pub(super) const LONGEST_RECORD: usize = 256 << 20;
/// A table's header is looked for in so many bytes.
const OPENING_BYTES: u64 = 64 << 10;
/// If so many of the first records lack the field, its name is wrong.
const PATIENCE: u64 = 1000;

pub(super) enum Record {
    Text(Vec<u8>),
    /// It is damaged, or has no text in the field.
    Unusable,
}

enum Form {
    JsonLines(BufReader<Box<dyn Read>>),
    Table(Box<Column>),
}

pub(super) struct Records<'a> {
    form: Form,
    field: &'a str,
    has_had_text: bool,
    pub skipped: u64,
}

impl<'a> Records<'a> {
    pub fn new(input: Box<dyn Read>, field: &'a str) -> io::Result<Self> {
        let (opening, input) = peek(input, OPENING_BYTES)?;
        let form = match Header::find(&opening, field) {
            Some(header) => Form::Table(Column::new(Box::new(input), header)?.into()),
            None => Form::JsonLines(BufReader::new(Box::new(input))),
        };
        Ok(Self { form, field, has_had_text: false, skipped: 0 })
    }

    /// Adds the next record's text as a line. Returns false at the end.
    pub fn take(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        let records = match &mut self.form {
            Form::JsonLines(input) => next_of_json(input, self.field)?,
            Form::Table(column) => column.next()?,
        };
        let goes_on = records.is_some();
        for record in records.into_iter().flatten() {
            match record {
                Record::Text(own) => {
                    text.extend(own.into_iter().chain([b'\n']));
                    self.has_had_text = true;
                }
                Record::Unusable => self.skipped += 1,
            }
        }
        let (Self { field, skipped: lines, .. }, is_json) =
            (&*self, matches!(self.form, Form::JsonLines(_)));
        match *lines {
            1.. if is_json && !self.has_had_text && (*lines == PATIENCE || !goes_on) => {
                Err(io::Error::other(format!(
                    "none of its first {lines} line(s) is a JSON object with text in the field {field:?}, or a \
                 table's header with that column"
                )))
            }
            _ => Ok(goes_on),
        }
    }
}

/// None for a blank line, or `None` at the end.
fn next_of_json(
    input: &mut BufReader<Box<dyn Read>>,
    field: &str,
) -> io::Result<Option<Vec<Record>>> {
    let mut line = Vec::new();
    if !next_line(input, &mut line, LONGEST_RECORD)? {
        return Ok(None);
    }
    // Files that were joined keep their byte-order marks.
    let line = decode(&line);
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let text = || {
        let record: Value = serde_json::from_str(&text::without_non_finite(line)).ok()?;
        // A name like `a.b` may mean a field within a field.
        text_of(record.get(field).or_else(|| field.split('.').try_fold(&record, Value::get))?)
    };
    let record = || text().map_or(Record::Unusable, |text| Record::Text(text.into()));
    Ok(Some((!line.is_empty()).then(record).into_iter().collect()))
}

/// A list of tokens is one sentence, and any other list gives a line for each entry.
fn text_of(value: &Value) -> Option<String> {
    let Value::Array(entries) = value else { return value.as_str().map(String::from) };
    let texts = entries.iter().map(text_of).collect::<Option<Vec<_>>>()?;
    let is_token =
        |entry: &&Value| entry.as_str().is_some_and(|it| it.split_whitespace().nth(1).is_none());
    // A few tokens may be names with a space.
    let are_tokens = 3 * entries.iter().filter(is_token).count() >= 2 * entries.len();
    Some(texts.join(if are_tokens { " " } else { "\n" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &'static [u8], field: &str) -> io::Result<(String, u64)> {
        let (mut records, mut text) = (Records::new(Box::new(file), field)?, Vec::new());
        while records.take(&mut text)? {}
        Ok((decode(&text).replace("\r\n", "\n"), records.skipped))
    }

    #[test]
    fn every_way_of_saving_a_table_gives_its_column() {
        let saved: [&[u8]; 9] = [
            b"id,review,stars\n0,\"hot, fast\nand red\",1\n1,caf\xc3\xa9,2",
            b"id;review;stars\r\n0;\"hot, fast\r\nand red\";1,5\r\n;;\r\n1;caf\xe9;2\r\n",
            b"sep=;\rid;Review \r0;hot, fast\r1;and red\r2;caf\xe9\r",
            b"review\n\"May, 2026\",,\n\n,review,stars\n0,\"hot, fast\nand red\",1\n,review,stars\n1,caf\xe9,2,,\n",
            b"review\nhot, fast\nand red\ncaf\xe9\n",
            b"id,review\n0,hot, fast\n1,and red\n2,caf\xe9\n",
            b"id\treview\n0\t\"hot, fast\nand red\"\n1\tcaf\xe9\n",
            b"id\treview\tstars\n0\t\"hot, fast\t1\n1\tand red\t2\n2\tcaf\xe9\t3\n",
            b"\"id\"|\"review\"\n0|hot, fast\n1|and red\n2|caf\xe9\n",
        ];
        for file in saved {
            assert_eq!(
                read(file, "review").unwrap(),
                ("hot, fast\nand red\ncafé\n".into(), 0),
                "{}",
                decode(file)
            );
        }
        assert_eq!(read(b"pos\thot\nneg\tcold\npos\tred\n", "2").unwrap().0, "hot\ncold\nred\n");
    }

    #[test]
    fn rows_without_the_text_are_counted_and_a_wrong_name_is_refused() {
        let file = b"id,review,stars\n0,hot,1\n1,,2\n2\n3,a,b,4\n";
        assert_eq!(read(file, "review").unwrap(), ("hot\n".into(), 3));
        assert!(read(file, "text").unwrap_err().to_string().contains("header with that column"));
    }

    #[test]
    fn a_list_of_tokens_is_one_sentence() {
        let file = br#"{"t": ["in", "New York", "now"]}
            {"t": ["It boils.", "It leaks."], "x": "a,t,b"}
            {"t": [["a", "b"], ["c"]]}"#;
        assert_eq!(read(file, "t").unwrap().0, "in New York now\nIt boils.\nIt leaks.\na b\nc\n");
    }
}
