//! The names of a model's classes.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use serde_json::Value;

use crate::Error;

/// Stops a large file that was named by mistake.
const MOST_LINES: usize = 1 << 22;

pub(super) fn read(path: &Path) -> Result<Vec<String>, Error> {
    let lines = File::open(path).and_then(|file| {
        let lines = text::Lines::new(BufReader::new(file)).take(MOST_LINES);
        lines.map(|line| Ok(line?.text)).collect::<Result<Vec<_>, _>>()
    });
    let lines = lines.map_err(|error| Error::file(path, error))?;
    let is_named_json = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("json"));
    match serde_json::from_str(&lines.join("\n")) {
        Ok(json @ (Value::Array(_) | Value::Object(_))) => {
            let labels = in_config(&json).unwrap_or_else(|| in_order(&json));
            labels.map_err(|problem| Error::file(path, problem))
        }
        Err(error) if is_named_json => {
            Err(Error::file(path, format!("the JSON is damaged: {error}")))
        }
        _ => Ok(lines),
    }
}

/// The labels in a `config.json` of transformers or of timm, if it has any.
pub(super) fn in_config(config: &Value) -> Option<Result<Vec<String>, String>> {
    let present = |key| config.get(key).filter(|value| !value.is_null());
    let names = present("id2label").or(present("label_names"))?;
    // timm keeps the readable text beside the identifiers.
    let describe = |name: String| {
        config["label_descriptions"][&name].as_str().map_or(name.clone(), String::from)
    };
    Some(in_order(names).map(|names| names.into_iter().map(describe).collect()))
}

/// From a list, or from an object whose keys are the indices.
fn in_order(labels: &Value) -> Result<Vec<String>, String> {
    let count = match labels {
        Value::Array(list) => list.len(),
        Value::Object(by_index) => by_index.len(),
        _ => return Err("the labels are neither a list nor an object".into()),
    };
    let label = |index: usize| {
        let label = labels.get(index).or(labels.get(index.to_string()));
        // Keras's file has pairs of an identifier and a name.
        let label =
            label.and_then(|label| label.as_array().map_or(Some(label), |pair| pair.last()));
        let text = label.and_then(Value::as_str).map(String::from);
        text.ok_or_else(|| format!("there is no text for class {index}"))
    };
    (0..count).map(label).collect()
}
