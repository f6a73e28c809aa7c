//! Reads files of analogies or of word pairs, also as a spreadsheet saves them.

use std::path::Path;

use crate::Error;
use crate::text::read_whole;

/// A file of analogies or of word pairs.
///
/// An analogy is a line of four words, and a line that starts with `:` names a section. A pair is
/// two words and a number. Tabs, semicolons, commas or spaces part the fields, and a line that
/// starts with `#` is a comment.
#[derive(Clone, Debug)]
pub struct TestSet {
    pub(super) items: Items,
    skipped_lines: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Items {
    Analogies(Vec<Questions>),
    Pairs(Vec<Pair>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Questions {
    pub section: String,
    pub questions: Vec<[String; 4]>,
}

#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub words: [String; 2],
    pub similarity: f64,
}

enum Line {
    Section(String),
    Analogy([String; 4]),
    Pair(Pair),
    Other,
}

impl TestSet {
    /// The file is of whichever kind most of its lines are.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_whole(path)?;
        let lines = (1..).zip(text.lines());
        let lines = Vec::from_iter(lines.filter_map(|(number, line)| Some((number, parse(line)?))));
        let count = |test: fn(&Line) -> bool| lines.iter().filter(|(_, line)| test(line)).count();
        let analogies = count(|line| matches!(line, Line::Analogy(_)));
        let pairs = count(|line| matches!(line, Line::Pair(_)));
        if analogies.max(pairs) < count(|line| matches!(line, Line::Other)).max(1) {
            let cause = "expected lines of four words, or of two words and a similarity";
            return Err(Error::file(path, cause));
        }

        let mut items =
            if analogies > pairs { Items::Analogies(Vec::new()) } else { Items::Pairs(Vec::new()) };
        let mut skipped_lines = Vec::new();
        for (number, line) in lines {
            match (&mut items, line) {
                (Items::Pairs(pairs), Line::Pair(pair)) => pairs.push(pair),
                (Items::Analogies(sections), Line::Section(section)) => {
                    sections.push(Questions { section, questions: Vec::new() });
                }
                (Items::Analogies(sections), Line::Analogy(words)) => match sections.last_mut() {
                    Some(section) => section.questions.push(words),
                    None => {
                        sections.push(Questions { questions: vec![words], ..Default::default() });
                    }
                },
                _ => skipped_lines.push(number),
            }
        }
        Ok(Self { items, skipped_lines })
    }

    /// The numbers, from 1, of the lines that are not of the file's kind, such as column headings.
    pub fn skipped_lines(&self) -> &[usize] {
        &self.skipped_lines
    }
}

/// `None` for a comment or an empty row.
fn parse(line: &str) -> Option<Line> {
    let separator = ['\t', ';', ','].into_iter().find(|&separator| line.contains(separator));
    let fields = line.split(|c: char| separator.map_or(c.is_whitespace(), |it| it == c));
    let fields = fields.map(|field| field.trim().trim_matches('"').trim());
    let fields = Vec::from_iter(fields.filter(|field| !field.is_empty()));
    let first = fields.first().filter(|first| !first.starts_with('#'))?;
    if first.starts_with(':') {
        return Some(Line::Section(fields.join(" ").trim_start_matches([':', ' ']).to_owned()));
    }
    let number = |field: &str| field.replace(',', ".").parse().ok().filter(|n: &f64| n.is_finite());
    Some(match fields[..] {
        [a, b, last] => number(last).map_or(Line::Other, |similarity| {
            Line::Pair(Pair { words: [a, b].map(String::from), similarity })
        }),
        [a, b, c, d] => Line::Analogy([a, b, c, d].map(String::from)),
        _ => Line::Other,
    })
}
