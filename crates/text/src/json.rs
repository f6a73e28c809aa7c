//! JSON as Python writes it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Strings match too, so that nothing inside one does.
static NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)("(?:[^"\\]|\\.)*"?)|NaN|-?Infinity"#).expect("it is valid")
});

/// Replaces `NaN` and `Infinity` outside of strings by `null`. Python and pandas write them for
/// missing numbers, though JSON has neither.
pub fn without_non_finite(json: &str) -> Cow<'_, str> {
    if !(json.contains("NaN") || json.contains("Infinity")) {
        return json.into();
    }
    NON_FINITE.replace_all(json, |found: &Captures| {
        found.get(1).map_or("null", |it| it.as_str()).to_owned()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn strings_are_left_alone() {
        let json = r#"{"a": NaN, "é \" NaN \\": [-Infinity, Infinity], "b": "Infinity"}"#;
        let expected = r#"{"a": null, "é \" NaN \\": [null, null], "b": "Infinity"}"#;
        assert_eq!(super::without_non_finite(json), expected);
    }
}
