//! Reads files of analogies or of word pairs, also as a spreadsheet saves them.

use std::fs::File;
use std::path::Path;

use crate::Error;

/// A thousand times the usual sets. It stops an endless stream from filling the memory.
const LONGEST_FILE: u64 = 1 << 30;

/// A pair's similarity is among so many. In longer lines, a number is a word of some prose.
const MOST_COLUMNS: usize = 8;

/// A file of analogies or of word pairs.
///
/// An analogy is a line of four words, and a line that starts with `:` names a section. A pair is
/// two words, and its similarity is in the first column of numbers after them. The lines may be
/// numbered. Tabs, semicolons, commas or spaces part the fields, and a line that starts with `#` is a
/// comment.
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

#[derive(Clone, Debug)]
pub(super) struct Questions {
    pub section: String,
    pub questions: Vec<[String; 4]>,
}

#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub words: [String; 2],
    pub similarity: f64,
}

struct Line<'a> {
    /// Counted from 1.
    position: usize,
    /// Those that are not empty, of which there is one at least.
    fields: Vec<&'a str>,
    /// How many of the last fields follow an empty one, and so may have moved a column left.
    after_gap: usize,
}

impl TestSet {
    /// The file is of whichever kind most of its lines are.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = File::open(path)
            .and_then(text::unpacked)
            .and_then(|file| text::read_all(file, LONGEST_FILE));
        let text = text
            .map_err(|error| Error::file(path, error))?
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let mut lines = Vec::from_iter((1..).zip(text.lines()).filter_map(Line::split));
        // Words may be numbers too, so the plainest reading goes first.
        let is_plain = most_are(&lines, |line| line.number(2).is_some());
        let is_numbered =
            |line: &Line| line.fields.len() > 3 && line.fields[0].parse::<u64>().is_ok();
        if !is_plain && most_are(&lines, is_numbered) {
            lines
                .iter_mut()
                .filter(|line| is_numbered(line))
                .for_each(|line| _ = line.fields.remove(0));
        }
        let widest = lines.iter().map(|line| line.fields.len()).max().unwrap_or(0);
        let has_words = |line: &Line| line.number(0).or(line.number(1)).is_none();
        let scores = (2..widest.min(MOST_COLUMNS)).find(|&column| {
            most_are(&lines, |line| {
                line.number(column).is_some() && (column == 2 || has_words(line))
            })
        });
        let mut skipped_lines = Vec::new();
        let items = if let Some(column) = scores {
            let is_usual = |&width: &usize| most_are(&lines, |line| line.fields.len() >= width);
            let width = (0..=widest.min(4 * MOST_COLUMNS)).rfind(is_usual).unwrap_or(0);
            let mut pairs = Vec::new();
            for line in &lines {
                match line.pair(column, width) {
                    Some(pair) => pairs.push(pair),
                    None => skipped_lines.push(line.position),
                }
            }
            Items::Pairs(pairs)
        } else if most_are(&lines, |line| line.analogy().is_some()) {
            let mut sections = Vec::new();
            for line in &lines {
                match (line.section(), line.analogy(), sections.last_mut()) {
                    (Some(section), ..) => sections.push(Questions { section, questions: vec![] }),
                    (_, Some(words), Some(section)) => section.questions.push(words),
                    (_, Some(words), None) => {
                        sections.push(Questions { section: String::new(), questions: vec![words] });
                    }
                    (_, None, _) => skipped_lines.push(line.position),
                }
            }
            Items::Analogies(sections)
        } else {
            let cause = "expected lines of four words, or of two words and a similarity";
            return Err(Error::file(path, cause));
        };
        Ok(Self { items, skipped_lines })
    }

    /// The numbers, from 1, of the lines that are not of the file's kind, such as column headings.
    pub fn skipped_lines(&self) -> &[usize] {
        &self.skipped_lines
    }
}

fn most_are(lines: &[Line], test: impl Fn(&Line) -> bool) -> bool {
    let fitting = lines.iter().filter(|line| test(line)).count();
    fitting > 0 && 2 * fitting >= lines.iter().filter(|line| line.section().is_none()).count()
}

impl<'a> Line<'a> {
    /// `None` for a comment or an empty row.
    fn split((position, line): (usize, &'a str)) -> Option<Self> {
        let separator = ['\t', ';', ','].into_iter().find(|&separator| line.contains(separator));
        let fields = line.split(|c: char| separator.map_or(c.is_whitespace(), |it| it == c));
        let fields = fields.map(|field| field.trim().trim_matches('"').trim());
        let mut fields = Vec::from_iter(fields.skip_while(|field| field.is_empty()));
        let before_gap = fields.iter().take_while(|field| !field.is_empty()).count();
        fields.retain(|field| !field.is_empty());
        let after_gap = separator.map_or(0, |_| fields.len() - before_gap);
        (!fields.first()?.starts_with('#')).then_some(Self { position, fields, after_gap })
    }

    fn section(&self) -> Option<String> {
        Some(self.fields.join(" ").strip_prefix(':')?.trim_start().to_owned())
    }

    fn analogy(&self) -> Option<[String; 4]> {
        Some(<[&str; 4]>::try_from(self.fields.as_slice()).ok()?.map(String::from))
    }

    fn number(&self, column: usize) -> Option<f64> {
        self.fields
            .get(column)?
            .replace(',', ".")
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
    }

    /// In a line with less than the usual `width`, a gap is a missing value, and not alignment.
    fn pair(&self, column: usize, width: usize) -> Option<Pair> {
        let has_moved = self.fields.len() < width && column + self.after_gap >= self.fields.len();
        let similarity = self.number(column).filter(|_| !has_moved)?;
        Some(Pair { words: self.fields.first_chunk()?.map(String::from), similarity })
    }
}
