//! Writes the grammar of an answer that must keep to a schema, or call a tool. The model may think first.

use serde_json::{Value, json};

use super::calls::Layout;
use super::{Dialect, Syntax, Thinking, harmony};
use crate::conversation::Tool;

const ANY_TEXT: &str = r"/(?s:.*)/";

/// What an answer may be: JSON by the schema, or calls of the tools. There is at least one of those.
pub(crate) struct Wanted<'a> {
    pub schema: Option<&'a Value>,
    pub tools: &'a [&'a Tool],
    pub is_one_call: bool,
}

impl Wanted<'_> {
    /// For a raw prompt, which has no marks.
    pub fn only_json(schema: &Value) -> String {
        format!("start: {}\n", json_rule(schema.clone()))
    }
}

impl Dialect {
    /// In Lark. The prompt may have begun the thinking.
    pub fn grammar(&self, wanted: &Wanted, is_thinking: bool) -> String {
        let (mut rules, mut bodies) = (Vec::new(), Vec::new());
        let is_harmony = self.syntax == Syntax::Harmony;
        if let Some(schema) = wanted.schema {
            let header = if is_harmony { "<|channel|>final<|message|>" } else { "" };
            bodies.push(format!("{} answer", self.literal(header)));
            rules.push(format!("answer: {}", json_rule(schema.clone())));
        }
        if !wanted.tools.is_empty() {
            let Layout { outer: [open, close], inner: [before, between, after], gap } =
                self.syntax.layout();
            let more = gap
                .filter(|_| !wanted.is_one_call)
                .map(|gap| format!("({} call)*", self.literal(gap)));
            bodies.push(format!(
                "{} call {} {}",
                self.literal(&open),
                more.unwrap_or_default(),
                self.literal(&close)
            ));
            let mut calls = Vec::new();
            for (number, tool) in wanted.tools.iter().enumerate() {
                let head = self.literal(&format!("{before}{}{between}", tool.name));
                calls.push(format!("{head} arguments_{number} {}", self.literal(after)));
                let mut schema = tool.parameters.clone();
                schema["type"] = "object".into();
                rules.push(format!("arguments_{number}: {}", json_rule(schema)));
            }
            rules.push(format!("call: {}", calls.join(" | ")));
        }

        let analysis = Thinking { open: "<|channel|>analysis<|message|>", close: harmony::END };
        let thinking = if is_harmony { Some(analysis) } else { self.thinking };
        let prelude = thinking.map(|Thinking { open, close }| {
            // Text would run on over a mark that is text too, unless it is told to end at the first.
            let laziness = if self.specials.iter().any(|it| it.1 == close) { "" } else { "[lazy]" };
            rules.push(format!("thought{laziness}: {ANY_TEXT} {}", self.literal(close)));
            let gap = if is_harmony {
                self.literal(&format!("{}assistant", harmony::START))
            } else {
                r"/\n{1,2}/?".into()
            };
            if is_thinking {
                format!("thought {gap}")
            } else {
                format!("({} thought {gap})?", self.literal(open))
            }
        });
        format!(
            "start: {} ({})\n{}\n",
            prelude.unwrap_or_default(),
            bodies.join(" | "),
            rules.join("\n")
        )
    }

    /// Lark for exactly this text, with its special tokens as such.
    fn literal(&self, text: &str) -> String {
        let found =
            self.specials.iter().filter_map(|&(id, mark)| Some((text.find(mark)?, id, mark)));
        match found.min() {
            Some((at, id, mark)) => format!(
                "{} <[{id}]> {}",
                self.literal(&text[..at]),
                self.literal(&text[at + mark.len()..])
            ),
            None if text.is_empty() => String::new(),
            None => json!(text).to_string(),
        }
    }
}

/// The `schema` is an object. Where space is free, a model can lose itself in writing it.
fn json_rule(mut schema: Value) -> String {
    schema["x-guidance"] =
        json!({ "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": " });
    format!("%json {schema}")
}
