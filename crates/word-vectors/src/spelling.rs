//! One spelling for the ways in which a word is typed.

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// As word2vec's default tokenizer spells it: in lower case, with straight apostrophes, and in NFC.
/// ASCII must be in lower case already.
#[inline]
pub fn normalise(token: &str) -> Cow<'_, str> {
    const CURLY_APOSTROPHES: [char; 2] = ['‘', '’'];
    if token.is_ascii() {
        return token.into();
    }
    let mut token = token.to_lowercase();
    if token.contains(CURLY_APOSTROPHES) {
        token = token.replace(CURLY_APOSTROPHES, "'");
    }
    match is_nfc_quick(token.chars()) {
        IsNormalized::Yes => token.into(),
        _ => token.nfc().collect(),
    }
}
