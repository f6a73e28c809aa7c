//! Prints each image's outcome: as rows of a table, or as a line of JSON or CSV.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use vision::{Listing, Model, Outcome, Prediction, Scoring};

use super::images::FIRST_IMAGES;
use crate::cli::ClassifyArgs;
use crate::console::printable;
use crate::launch::RankContext;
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

#[derive(Clone, Copy)]
enum Format {
    Table { path_width: usize },
    Json,
    Csv { classes: usize },
}

pub struct Rows<'a> {
    model: &'a Model,
    format: Format,
    has_heading: bool,
}

impl<'a> Rows<'a> {
    pub fn new(
        model: &'a Model,
        args: &ClassifyArgs,
        listing: &mut Listing,
        rank: &RankContext,
    ) -> Result<Self> {
        let extension = args.output.as_deref().and_then(Path::extension);
        let is_csv = extension.is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        let format = if rank.flags.json {
            if is_csv {
                rank.warn("with --json, --output gets JSON Lines, whatever its name");
            }
            Format::Json
        } else if is_csv {
            Format::Csv { classes: args.top.get().min(model.classes()) }
        } else {
            let first = listing.look_ahead(FIRST_IMAGES)?;
            let widths =
                first.iter().map(|(path, _)| printable(&path.to_string_lossy()).chars().count());
            Format::Table {
                path_width: widths.max().unwrap_or(0).clamp("image".len(), WIDEST_PATH),
            }
        };
        Ok(Self { model, format, has_heading: false })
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
        let is_first = !std::mem::replace(&mut self.has_heading, true);
        match self.format {
            Format::Table { path_width } => results.print(self.table(&line, path_width, is_first)),
            Format::Json => results.print_json(&line),
            Format::Csv { classes } => results.print(self.csv(&line, classes, is_first)?),
        }
    }

    fn is_regression(&self) -> bool {
        self.model.scoring() == Scoring::Raw
    }

    fn score_heading(&self) -> &'static str {
        if self.is_regression() { "value" } else { "probability" }
    }

    fn csv(&self, Line { path, result }: &Line, classes: usize, is_first: bool) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if is_first {
            let of_a_class =
                |place| ["label", self.score_heading(), "index"].map(|it| format!("{it}_{place}"));
            let headings = ["path".into()].into_iter().chain((1..=classes).flat_map(of_a_class));
            writer.write_record(headings.chain(["error".into()]))?;
        }
        let (top, error) = match result {
            Verdict::Top(top) => (&top[..], ""),
            Verdict::Error(error) => (&[][..], &**error),
        };
        let mut cells = vec![as_text(path)];
        for Class { index, label, probability, value } in top {
            cells.extend([
                as_text(label),
                probability.or(*value).unwrap_or_default().to_string(),
                index.to_string(),
            ]);
        }
        cells.resize(1 + 3 * classes, String::new());
        writer.write_record(cells.into_iter().chain([as_text(error)]))?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    fn table(&self, Line { path, result }: &Line, width: usize, is_first: bool) -> String {
        let row = |path: &str, probability: &str, label: &str| {
            format!("{:width$}  {probability:>11}  {}\n", printable(path), printable(label))
        };
        let mut text = String::new();
        if is_first {
            text += &row("image", self.score_heading(), "label");
        }
        match result {
            Verdict::Error(error) => text += &row(path, "error", error),
            Verdict::Top(top) if top.is_empty() => text += &format!("{}\n", printable(path)),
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

/// A spreadsheet would run a cell that begins as a formula does, unless an apostrophe comes first. A cell's
/// own apostrophe gets one too, so that taking the first off always gives the text back.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r', '\'']);
    if is_formula { format!("'{cell}") } else { cell.into() }
}
