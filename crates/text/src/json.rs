//! JSON as Python writes it.

use std::borrow::Cow;

const NON_FINITE: [&str; 3] = ["NaN", "-Infinity", "Infinity"];

/// Replaces `NaN` and `Infinity` outside of strings by `null`. Python and pandas write them for
/// missing numbers, though JSON has neither.
pub fn without_non_finite(json: &str) -> Cow<'_, str> {
    if !NON_FINITE.iter().any(|word| json.contains(word)) {
        return json.into();
    }
    let (mut result, mut rest) = (String::with_capacity(json.len()), json);
    let (mut in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        if !in_string
            && let Some(after) = NON_FINITE.iter().find_map(|word| rest.strip_prefix(word))
        {
            result.push_str("null");
            rest = after;
            continue;
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        result.push(next);
        rest = &rest[next.len_utf8()..];
    }
    result.into()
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
