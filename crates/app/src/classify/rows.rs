//! Prints each image's outcome: as rows of a table, or as a line of JSON.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use vision::{Model, Outcome, Prediction, Scoring};

use crate::console::printable;
use crate::output::Results;

/// A longer path pushes its own row to the right, and no others.
const WIDEST_PATH: usize = 60;

#[derive(Serialize)]
struct Line<'a> {
    path: Cow<'a, str>,
    #[serde(flatten)]
    result: Verdict<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict<'a> {
    Top(Vec<Class<'a>>),
    Error(String),
}

#[derive(Serialize)]
struct Class<'a> {
    index: usize,
    label: Cow<'a, str>,
    /// A regression has a `value` in its place.
    probability: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<f32>,
}

pub struct Rows<'a> {
    model: &'a Model,
    json: bool,
    path_width: usize,
    has_heading: bool,
}

impl<'a> Rows<'a> {
    pub fn new(model: &'a Model, paths: &[PathBuf], json: bool) -> Self {
        let widths = paths.iter().map(|path| printable(&path.to_string_lossy()).chars().count());
        let path_width = widths.max().unwrap_or(0).clamp("image".len(), WIDEST_PATH);
        Self { model, json, path_width, has_heading: false }
    }

    pub fn print(&mut self, results: &mut Results, path: &Path, outcome: &Outcome) -> Result<()> {
        let result = match outcome {
            Ok(Prediction { top, .. }) => Verdict::Top(Vec::from_iter(top.iter().map(|class| {
                let (index, score) = (class.index, Some(class.probability));
                let (probability, value) =
                    if self.is_regression() { (None, score) } else { (score, None) };
                Class { index, label: self.model.label(index), probability, value }
            }))),
            Err(error) => Verdict::Error(error.to_string()),
        };
        let line = Line { path: path.to_string_lossy(), result };
        if self.json { results.print_json(&line) } else { results.print(self.table(&line)) }
    }

    fn is_regression(&self) -> bool {
        self.model.scoring() == Scoring::Raw
    }

    fn table(&mut self, Line { path, result }: &Line) -> String {
        let width = self.path_width;
        let row = |path: &str, probability: &str, label: &str| {
            format!("{:width$}  {probability:>11}  {}\n", printable(path), printable(label))
        };
        let mut text = String::new();
        if !std::mem::replace(&mut self.has_heading, true) {
            text +=
                &row("image", if self.is_regression() { "value" } else { "probability" }, "label");
        }
        match result {
            Verdict::Error(error) => text += &row(path, "error", error),
            Verdict::Top(top) => {
                for (place, class) in top.iter().enumerate() {
                    let percent = class.probability.map(|share| format!("{:.1}%", 100.0 * share));
                    let score =
                        percent.or(class.value.map(|it| it.to_string())).unwrap_or_default();
                    text += &row(if place == 0 { path } else { "" }, &score, &class.label);
                }
            }
        }
        text
    }
}
