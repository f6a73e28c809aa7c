//! Gemma 4's arguments: like JSON, but keys are bare, and a text stands unescaped between two marks.

use serde_json::{Map, Value};

use super::calls::{after, json};

pub(super) const QUOTE: &str = "<|\"|>";
/// As for JSON.
const DEEPEST: usize = 128;

/// The value that `text` begins with, and what follows. JSON itself is read too.
pub(super) fn value(text: &str) -> Option<(Value, &str)> {
    nested(text, 0)
}

fn nested(text: &str, depth: usize) -> Option<(Value, &str)> {
    if depth > DEEPEST {
        None
    } else if let Some(rest) = after(text, QUOTE) {
        rest.split_once(QUOTE).map(|(text, rest)| (text.into(), rest))
    } else if let Some(rest) = after(text, "[") {
        let (items, rest) = listed(rest, "]", |rest| nested(rest, depth + 1))?;
        Some((items.into(), rest))
    } else if let Some(rest) = after(text, "{") {
        let (entries, rest) = listed(rest, "}", |rest| entry(rest, depth + 1))?;
        Some((Map::from_iter(entries).into(), rest))
    } else {
        json(text)
    }
}

fn entry(text: &str, depth: usize) -> Option<((String, Value), &str)> {
    let (key, rest) = match after(text, QUOTE).or(after(text, "\"")) {
        Some(_) => {
            let (key, rest) = nested(text, depth)?;
            (key.as_str()?.to_owned(), after(rest, ":")?)
        }
        None => text.split_once(':').map(|(key, rest)| (key.trim().into(), rest))?,
    };
    nested(rest, depth).map(|(value, rest)| ((key, value), rest))
}

fn listed<'t, T>(
    mut text: &'t str,
    close: &str,
    item: impl Fn(&'t str) -> Option<(T, &'t str)>,
) -> Option<(Vec<T>, &'t str)> {
    let mut items = Vec::new();
    loop {
        if let Some(rest) = after(text, close) {
            return Some((items, rest));
        }
        let (next, rest) = item(if items.is_empty() { text } else { after(text, ",")? })?;
        items.push(next);
        text = rest;
    }
}
