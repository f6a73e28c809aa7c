//! The filter `tojson` as transformers has it, which is Python's `json.dumps`. A model has learnt its tools
//! in just that spelling.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

/// A template's own values could be nested without end, or hold themselves twice at each level.
const DEEPEST: usize = 100;
const LONGEST: usize = 16 << 20;

struct Style {
    is_ascii: bool,
    indent: Option<String>,
    /// Between items, and after a key.
    separators: [String; 2],
    sorts_keys: bool,
}

pub(super) fn tojson(
    value: &Value,
    is_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let is_set = |value: Option<Value>| value.is_some_and(|it| it.is_true());
    let indent = options.get::<Option<Value>>("indent")?.filter(|it| !it.is_none());
    let indent = indent
        .map(|it| it.as_usize().map_or_else(|| it.to_string(), |len| " ".repeat(len.min(DEEPEST))));
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(both) => both.try_into().map_err(|_| failure("it takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let is_ascii = is_set(options.get::<Option<Value>>("ensure_ascii")?.or(is_ascii));
    let style =
        Style { is_ascii, indent, separators, sorts_keys: is_set(options.get("sort_keys")?) };
    options.assert_all_used()?;
    let mut text = String::new();
    style.write(value, 0, &mut text).map(|()| text)
}

fn failure(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {problem}"))
}

impl Style {
    fn write(&self, value: &Value, depth: usize, text: &mut String) -> Result<(), Error> {
        if depth > DEEPEST || text.len() > LONGEST {
            return Err(failure(format!("the limits are {DEEPEST} levels and {LONGEST} bytes")));
        }
        let is_map = match value.kind() {
            ValueKind::Map => true,
            ValueKind::Seq | ValueKind::Iterable => false,
            ValueKind::String => return self.write_text(value.as_str().unwrap_or_default(), text),
            _ => return scalar(value).map(|it| text.push_str(&it)),
        };
        let mut items = Vec::from_iter(value.try_iter()?.take(LONGEST));
        if is_map && self.sorts_keys {
            items.sort();
        }
        let new_line = |text: &mut String, depth| {
            text.extend(self.indent.iter().map(|it| format!("\n{}", it.repeat(depth))));
        };
        text.push(if is_map { '{' } else { '[' });
        for (at, item) in items.iter().enumerate() {
            text.push_str(if at > 0 { &self.separators[0] } else { "" });
            new_line(text, depth + 1);
            if is_map {
                self.write_text(
                    &item.as_str().map_or_else(|| scalar(item), |it| Ok(it.into()))?,
                    text,
                )?;
                text.push_str(&self.separators[1]);
            }
            self.write(
                &if is_map { value.get_item(item)? } else { item.clone() },
                depth + 1,
                text,
            )?;
        }
        if !items.is_empty() {
            new_line(text, depth);
        }
        text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn write_text(&self, value: &str, text: &mut String) -> Result<(), Error> {
        for character in serde_json::to_string(value).map_err(failure)?.chars() {
            if self.is_ascii && character > '~' {
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .try_for_each(|unit| write!(text, "\\u{unit:04x}"))?;
            } else {
                text.push(character);
            }
        }
        Ok(())
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        // Rust changes to an exponent at the same sizes, but gives that no sign and no second digit.
        ValueKind::Number => {
            let plain = format!("{:?}", f64::try_from(value.clone())?);
            let parts = plain
                .split_once('e')
                .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
            Ok(parts
                .map_or_else(|| plain.clone(), |(digits, power)| format!("{digits}e{power:+03}")))
        }
        other => Err(failure(format!("JSON has no {other}"))),
    }
}
