//! Cuts a block of text into words.
//!
//! Most words are plain ASCII between two spaces, and are found 64 bytes at a time. Only the other
//! runs between spaces are decoded, and put to Unicode's rules.

use std::borrow::Cow;

use unicode_segmentation::UnicodeSegmentation;
use word_vectors::normalise;

use super::{WordList, decode};
use crate::Tokenizer;

/// Control characters count too.
pub(super) fn is_space(byte: u8) -> bool {
    byte <= b' '
}

pub(crate) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Also returns the number of runs that were not UTF-8.
pub(crate) fn split(mut text: Vec<u8>, tokenizer: Tokenizer) -> (WordList, u64) {
    // Ends the last word, and leaves whole chunks.
    text.resize((text.len() + 1).next_multiple_of(64), b' ');
    let list = WordList { bytes: Vec::with_capacity(text.len() + 16), words: 0 };
    let mut splitter = Splitter { tokenizer, list, not_utf8: 0 };
    match tokenizer {
        Tokenizer::Words => {
            text.make_ascii_lowercase();
            splitter.split(&text, |byte| byte.is_ascii_lowercase() | byte.is_ascii_digit());
        }
        Tokenizer::Whitespace => splitter.split(&text, |byte| byte.is_ascii_graphic()),
    }
    (splitter.list, splitter.not_utf8)
}

struct Splitter {
    tokenizer: Tokenizer,
    list: WordList,
    not_utf8: u64,
}

impl Splitter {
    fn split(&mut self, text: &[u8], is_plain: impl Fn(u8) -> bool) {
        let (mut start, mut run_is_plain) = (0, true);
        for (index, chunk) in text.as_chunks::<64>().0.iter().enumerate() {
            let mut stops = bits_where(chunk, |byte| !is_plain(byte));
            while stops != 0 {
                let at = index * 64 + stops.trailing_zeros() as usize;
                stops &= stops - 1;
                if !is_space(text[at]) {
                    run_is_plain = false;
                    continue;
                }
                if run_is_plain {
                    self.list.push_start_of(&text[start..], at - start);
                } else {
                    self.split_run(&text[start..at]);
                }
                if is_line_end(text[at]) {
                    self.list.end_line();
                }
                (start, run_is_plain) = (at + 1, true);
            }
        }
    }

    fn split_run(&mut self, run: &[u8]) {
        if self.tokenizer == Tokenizer::Words {
            let word = without_punctuation(run);
            if word.iter().all(u8::is_ascii_alphanumeric) {
                return self.list.push(word);
            }
        }
        let run = decode(run);
        self.not_utf8 += u64::from(matches!(run, Cow::Owned(_)));
        // Files that were joined keep their byte-order marks.
        for token in run.split(|c: char| c.is_whitespace() || c == '\u{feff}') {
            match self.tokenizer {
                Tokenizer::Words => {
                    normalise(token)
                        .unicode_words()
                        .for_each(|word| self.list.push(word.as_bytes()));
                }
                Tokenizer::Whitespace => self.list.push(token.as_bytes()),
            }
        }
    }
}

#[inline]
fn bits_where(chunk: &[u8; 64], test: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; 64];
    for (flag, &byte) in flags.iter_mut().zip(chunk) {
        *flag = u8::from(test(byte));
    }
    // The product gathers eight bytes' lowest bits in its highest byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080);
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight) >> 56)
}

/// An underscore joins a word even at its ends. No other ASCII mark does.
fn without_punctuation(run: &[u8]) -> &[u8] {
    let is_mark = |byte: &&u8| byte.is_ascii_punctuation() && **byte != b'_';
    let run = &run[run.iter().take_while(is_mark).count()..];
    &run[..run.len() - run.iter().rev().take_while(is_mark).count()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::seeded;
    use unicode_normalization::UnicodeNormalization;

    use super::*;
    use crate::text::Token;

    fn fast(text: &str, tokenizer: Tokenizer) -> Vec<String> {
        let spell = |token| match token {
            Token::Word(word) => str::from_utf8(word.bytes()).unwrap().to_owned(),
            Token::LineEnd => "\n".to_owned(),
        };
        split(text.into(), tokenizer).0.tokens().map(spell).collect()
    }

    fn plain(text: &str, tokenizer: Tokenizer) -> Vec<String> {
        let mut words = Vec::new();
        for line in text.split_inclusive(['\n', '\r']) {
            for token in line.split_whitespace() {
                let normal: String = token.to_lowercase().replace('’', "'").nfc().collect();
                match tokenizer {
                    Tokenizer::Words => words.extend(normal.unicode_words().map(String::from)),
                    Tokenizer::Whitespace => words.push(token.to_owned()),
                }
            }
            words.extend(line.ends_with(['\n', '\r']).then(|| "\n".to_owned()));
        }
        words
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn the_fast_paths_agree_with_unicodes_rules(
            text in "([a-cA-C0-1]{1,20}|[ \t\n\r]|[!-~]|[_'’.éÉß日本\u{301}\u{a0}\u{202f}]){0,40}",
        ) {
            for tokenizer in [Tokenizer::Words, Tokenizer::Whitespace] {
                prop_assert_eq!(fast(&text, tokenizer), plain(&text, tokenizer));
            }
        }
    }

    #[test]
    fn words_are_lowercased_and_composed() {
        let words = fast("“It’s CAFE\u{301}-au-lait,” 3.50\u{a0}€", Tokenizer::Words);
        assert_eq!(words, ["it's", "café", "au", "lait", "3.50"]);
    }

    #[test]
    fn an_overlong_word_is_dropped_whole() {
        let (longest, overlong) = ("é".repeat(127) + "a", "é".repeat(128));
        let text = format!("{overlong} {longest} {} b", "a".repeat(256));
        assert_eq!(fast(&text, Tokenizer::Whitespace), [&longest, "b"]);
    }
}
