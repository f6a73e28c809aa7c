//! What is left out of the text, or looks as if it is about to be misread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use comm::{Comm, Rank};
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use super::{decode, table};
use crate::{Error, Options, Tokenizer};

/// Something about the files that the user should know before the run is trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caveat {
    /// What it is.
    pub kind: CaveatKind,
    /// The first file or folder that it applies to.
    pub path: PathBuf,
    /// How many it applies to.
    pub count: usize,
}

/// See [`Caveat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CaveatKind {
    /// A file in a folder holds no text that can be read, and is skipped.
    Binary,
    /// A file or a folder is hidden, and is skipped.
    Hidden,
    /// A path leads to a folder that has been listed already, and is skipped.
    Repeated,
    /// A file looks like CSV or TSV, but there is no [`Options::text_field`].
    Table,
    /// Likewise, for JSON.
    Json,
    /// Words of a script such as Chinese or Thai stand between spaces, and [`Tokenizer::Words`] will
    /// cut them into characters.
    SpacedWords,
}

/// One rank's.
#[derive(Default)]
pub(crate) struct Caveats(BTreeMap<CaveatKind, Caveat>);

impl Caveats {
    pub(super) fn add(&mut self, kind: CaveatKind, path: &Path) {
        // JSON takes only Unicode.
        self.merge(Caveat { kind, path: path.to_string_lossy().into_owned().into(), count: 1 });
    }

    fn merge(&mut self, new: Caveat) {
        let known = self.0.entry(new.kind).or_insert(Caveat { count: 0, ..new.clone() });
        (known.count, known.path) = (known.count + new.count, new.path.min(known.path.clone()));
    }

    /// `opening` is the start of the text as it will be split: after any field has been picked.
    pub(super) fn look_at(&mut self, path: &Path, opening: &[u8], options: &Options) {
        let text = String::from_iter(opening.split_inclusive(u8::is_ascii_whitespace).map(decode));
        let text = text.trim_start_matches('\u{feff}');
        if options.text_field.is_none() {
            let first = text.trim_start().trim_start_matches('[').trim_start();
            if first.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
                self.add(CaveatKind::Json, path);
            } else if table::is_named_so(path) || table::guess_delimiter(text).is_some() {
                self.add(CaveatKind::Table, path);
            }
        }
        if options.tokenizer == Tokenizer::Words && has_spaced_words(text) {
            self.add(CaveatKind::SpacedWords, path);
        }
    }

    /// Those of all ranks, on rank 0. Collective.
    pub(super) fn gather(self, comm: &Comm) -> Result<Vec<Caveat>, Error> {
        let own =
            serde_json::to_vec(&Vec::from_iter(self.0.into_values())).expect("paths are Unicode");
        let mut all = Self::default();
        for bytes in comm.gather(Rank::ROOT, &own)?.iter() {
            let caveats: Vec<Caveat> =
                serde_json::from_slice(bytes).expect("all ranks run this code");
            caveats.into_iter().for_each(|caveat| all.merge(caveat));
        }
        Ok(all.0.into_values().collect())
    }
}

/// Text that has not been segmented has spaces too, but between whole phrases.
fn has_spaced_words(text: &str) -> bool {
    const LONGEST_WORD: usize = 8;
    let falls_apart = |run: &&str| {
        !run.bytes().any(|byte| byte.is_ascii()) && run.unicode_words().nth(1).is_some()
    };
    let (mut runs, mut words, mut phrases) = (0, 0, 0);
    for line in text.split(['\n', '\r']) {
        let line = Vec::from_iter(line.split_whitespace());
        runs += line.len();
        for run in line.iter().copied().filter(falls_apart) {
            let is_word = line.len() > 1 && run.chars().count() <= LONGEST_WORD;
            *if is_word { &mut words } else { &mut phrases } += 1;
        }
    }
    words > 2 * phrases && 5 * words > runs
}

#[cfg(test)]
mod tests {
    use super::CaveatKind::*;
    use super::*;

    #[test]
    fn tables_records_and_spaced_words_are_told_from_prose() {
        for (text, expected) in [
            ("id,stars,review\n0,1,\"fast, and\nhot\"\n1,2,good\n2,3,bad\n", Some(Table)),
            ("Reviews of May\n\nid;review\n0;fast\n1;good\n2;bad\n", Some(Table)),
            ("pos\tit boils\nneg\tit leaks\npos\tit is red\n", Some(Table)),
            ("\u{feff}{\"text\": \"it boils\"}\n", Some(Json)),
            ("[\n  {\n    \"text\": \"it boils\"", Some(Json)),
            ("我们 喜欢 学习 语言\n他们 喜欢 的 音乐\n", Some(SpacedWords)),
            ("ฉัน ชอบ เรียน ภาษา ไทย\n", Some(SpacedWords)),
            ("我们喜欢学习语言。\n你好\n他们喜欢学习音乐， 也喜欢在公园里散步。\n", None),
            ("우리는 언어를 배웁니다\nмы учим языки\n", None),
            ("Well, it boils.\nYes, it does.\nNo, it leaks.\nOh, dear.\n", None),
            ("\tIt boils.\n\tIt leaks.\n\tIt is red.\n", None),
            ("{braces} in prose\n", None),
        ] {
            let mut caveats = Caveats::default();
            caveats.look_at("a.txt".as_ref(), text.as_bytes(), &Options::default());
            assert_eq!(Vec::from_iter(caveats.0.into_keys()), expected.as_slice(), "{text}");
        }
    }
}
