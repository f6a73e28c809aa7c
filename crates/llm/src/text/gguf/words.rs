//! Pre-tokenizers, which cut a text into the words that merges stay within.
//!
//! A GGUF file has only its pre-tokenizer's name. The patterns are those of each family's own
//! `tokenizer.json`, but for the ending `\s+(?!\S)|\s+`. Looking ahead would need a backtracking
//! engine, which fails on long runs of spaces, so [`Splitter`] applies that rule itself.

use regex::Regex;

/// One pass over the text, or over each piece that earlier passes left.
#[derive(Clone, Copy)]
enum Pass {
    Plain(&'static [&'static str]),
    /// Where none of the patterns matches, a run of spaces is a word, except for a last one that
    /// can begin the next word.
    WithSpaces(&'static [&'static str]),
}

const CONTRACTIONS: &str = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
const LETTERS: &str = r"[^\r\n\p{L}\p{N}]?\p{L}+";
const SIGNS: &str = r" ?[^\s\p{L}\p{N}]+[\r\n]*";
const LINE_ENDS: &str = r"\s*[\r\n]+";
const UP_TO_3_DIGITS: &str = r"\p{N}{1,3}";
const GPT_4: Pass = Pass::WithSpaces(&[CONTRACTIONS, LETTERS, UP_TO_3_DIGITS, SIGNS, LINE_ENDS]);
const SIGNS_AND_SLASHES: &str = r" ?[^\s\p{L}\p{N}]+[\r\n/]*";

/// The two patterns of words that end where a capital follows a small letter, each with this `ending`.
macro_rules! cased_words {
    ($ending:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $ending,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $ending,
        )
    };
}

const GPT_2: Pass =
    Pass::WithSpaces(&["'(?:[stmd]|re|ve|ll)", r" ?\p{L}+", r" ?\p{N}+", r" ?[^\s\p{L}\p{N}]+"]);

pub(super) struct Family {
    names: &'static [&'static str],
    passes: &'static [Pass],
    /// A word that is a token is taken whole, whatever the merges would make of it.
    pub prefers_whole_words: bool,
    /// Whether prompts get a start token, where the file does not say.
    pub usually_starts: bool,
}

const fn family(names: &'static [&'static str], passes: &'static [Pass]) -> Family {
    Family { names, passes, prefers_whole_words: false, usually_starts: false }
}

const FAMILIES: &[Family] = &[
    Family {
        names: &["llama-bpe", "llama3", "llama-v3"],
        passes: &[GPT_4],
        prefers_whole_words: true,
        usually_starts: true,
    },
    Family {
        names: &["tekken", "pixtral"],
        passes: &[Pass::WithSpaces(&[cased_words!(""), r"\p{N}", SIGNS_AND_SLASHES, LINE_ENDS])],
        prefers_whole_words: true,
        usually_starts: true,
    },
    family(
        &["qwen2", "deepseek-r1-qwen"],
        &[Pass::WithSpaces(&[CONTRACTIONS, LETTERS, r"\p{N}", SIGNS, LINE_ENDS])],
    ),
    family(
        &["qwen35"],
        &[Pass::WithSpaces(&[
            CONTRACTIONS,
            r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
            r"\p{N}",
            r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
            LINE_ENDS,
        ])],
    ),
    family(
        &["gpt-4o"],
        &[Pass::WithSpaces(&[
            cased_words!("(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?"),
            UP_TO_3_DIGITS,
            SIGNS_AND_SLASHES,
            LINE_ENDS,
        ])],
    ),
    family(&["dbrx", "smaug-bpe"], &[GPT_4]),
    Family { prefers_whole_words: true, ..family(&["glm4"], &[GPT_4]) },
    family(
        &["deepseek-v3"],
        &[
            Pass::Plain(&[UP_TO_3_DIGITS]),
            Pass::Plain(&[r"[\u{4e00}-\u{9fa5}\u{3040}-\u{30ff}]+"]),
            Pass::WithSpaces(&[
                "[[:punct:]][A-Za-z]+",
                r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
                r" ?[\p{P}\p{S}]+[\r\n]*",
                LINE_ENDS,
            ]),
        ],
    ),
    family(
        &["deepseek-coder"],
        &[
            Pass::Plain(&[r"[\r\n]"]),
            Pass::Plain(&[r"\s?\p{L}+"]),
            Pass::Plain(&[r"\s?\p{P}+"]),
            Pass::Plain(&[r"[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}]+"]),
            Pass::Plain(&[r"\p{N}"]),
        ],
    ),
    family(&["smollm", "refact", "starcoder", "command-r"], &[Pass::Plain(&[r"\p{N}"]), GPT_2]),
    family(&["gpt-2", "mpt", "olmo"], &[GPT_2]),
    family(&["falcon"], &[Pass::Plain(&[r"[\p{P}$+<=>^~|`]+"]), GPT_2, Pass::Plain(&["[0-9]{3}"])]),
    family(
        &["default"],
        &[
            Pass::Plain(&[r"[\p{P}$+<=>^~|]+"]),
            GPT_2,
            Pass::Plain(&[r"\p{N}+"]),
            Pass::Plain(&["[0-9]{3}"]),
        ],
    ),
];

impl Family {
    /// Or what is unsupported.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        FAMILIES.iter().find(|family| family.names.contains(&name)).ok_or_else(|| {
            let known = Vec::from_iter(FAMILIES.iter().flat_map(|family| family.names).copied());
            format!("pre-tokenizer {name:.64}: only {} can be read", known.join(", "))
        })
    }

    pub fn splitter(&self) -> Splitter {
        let compile = |&pass| {
            let pattern = match pass {
                Pass::Plain(patterns) => patterns.join("|"),
                Pass::WithSpaces(patterns) => patterns.join("|") + r"|(\s+)",
            };
            Regex::new(&pattern).expect("the pattern is valid")
        };
        Splitter(self.passes.iter().map(compile).collect())
    }
}

/// A pattern's one group is its run of spaces.
pub(super) struct Splitter(Vec<Regex>);

impl Splitter {
    pub fn split(&self, text: &str, word: &mut dyn FnMut(&str)) {
        split(&self.0, text, word);
    }
}

/// What lies between a pass's matches is a piece too.
fn split(passes: &[Regex], mut text: &str, word: &mut dyn FnMut(&str)) {
    let Some((pattern, later)) = passes.split_first() else { return word(text) };
    while let Some(found) = pattern.find(text) {
        let mut end = found.end();
        if let Some((last @ 1.., space)) = found.as_str().char_indices().next_back()
            && space.is_whitespace()
            && end < text.len()
            && pattern.captures(text).is_some_and(|groups| groups.get(1).is_some())
        {
            end = found.start() + last;
        }
        for piece in [&text[..found.start()], &text[found.start()..end]] {
            if !piece.is_empty() {
                split(later, piece, word);
            }
        }
        text = &text[end..];
    }
    if !text.is_empty() {
        split(later, text, word);
    }
}

#[cfg(test)]
mod tests {
    use super::Family;

    #[test]
    fn each_family_cuts_in_its_own_places() {
        let text = "We'LL  pay\t $12345! \n\n  camelCase  ";
        for (name, expected) in [
            ("llama-bpe", "We|'LL| | pay|\t| $|123|45|!| \n\n| | camelCase|  "),
            ("qwen2", "We|'LL| | pay|\t| $|1|2|3|4|5|!| \n\n| | camelCase|  "),
            ("tekken", "We|'LL| | pay|\t| $|1|2|3|4|5|!| \n\n| | camel|Case|  "),
            ("qwen35", "We|'LL| | pay|\t| $|1|2|3|4|5|!| \n\n| | camelCase|  "),
            ("gpt-4o", "We'LL| | pay|\t| $|123|45|!| \n\n| | camel|Case|  "),
            ("dbrx", "We|'LL| | pay|\t| $|123|45|!| \n\n| | camelCase|  "),
            ("deepseek-v3", "We|'LL| | pay|\t| $|123|45|!| \n\n| | camelCase|  "),
            ("smollm", "We|'|LL| | pay|\t| $|1|2|3|4|5|!| \n\n | camelCase|  "),
            ("gpt-2", "We|'|LL| | pay|\t| $|12345|!| \n\n | camelCase|  "),
            ("default", "We|'|LL| | pay|\t |$|123|45|!| \n\n | camelCase|  "),
        ] {
            let mut words = Vec::new();
            Family::named(name)
                .unwrap()
                .splitter()
                .split(text, &mut |word| words.push(word.to_owned()));
            assert_eq!(words.join("|"), expected, "{name}");
        }
    }
}
