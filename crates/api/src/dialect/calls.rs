//! The ways in which models write a tool call.

use serde_json::{Map, Value};

use super::gemma;
use crate::conversation::{Call, Tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// `<tool_call>` around JSON, as in Qwen, SmolLM3 and Granite 4, or around Qwen3.5's `<function=…>`.
    /// It is also what a model with no syntax of its own is told to write.
    Tagged,
    /// Any of these marks and a JSON list, as in Granite 3 and older Mistrals. The first is the proper one.
    List(&'static [&'static str]),
    /// `[TOOL_CALLS]name[ARGS]{…}`, as in Mistral 3.
    Named,
    /// An answer that is one JSON object, as in Llama 3.
    Bare,
    Gemma,
    /// A message to `functions.name`.
    Harmony,
}

/// Calls with their arguments in JSON. Qwen3.5 and Gemma write those otherwise by themselves, but a
/// schema can only be enforced on JSON.
pub(super) struct Layout {
    /// Around all calls.
    pub outer: [String; 2],
    /// Before a call's name, between that and its arguments, and after those.
    pub inner: [&'static str; 3],
    /// Between two calls, if there can be two.
    pub gap: Option<&'static str>,
}

impl Syntax {
    pub(super) fn layout(self) -> Layout {
        let (inner, gap) = match self {
            Self::Tagged => (
                ["<tool_call>\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>"],
                Some("\n"),
            ),
            Self::List(_) => (["{\"name\": \"", "\", \"arguments\": ", "}"], Some(", ")),
            Self::Named => (["[TOOL_CALLS]", "[ARGS]", ""], Some("")),
            Self::Bare => (["{\"name\": \"", "\", \"parameters\": ", "}"], None),
            Self::Gemma => (["<|tool_call>call:", "", "<tool_call|>"], Some("")),
            Self::Harmony => {
                (["<|channel|>commentary to=functions.", " <|constrain|>json<|message|>", ""], None)
            }
        };
        let outer = if let Self::List([mark, ..]) = self {
            [format!("{mark}["), "]".into()]
        } else {
            Default::default()
        };
        Layout { outer, inner, gap }
    }

    pub fn write(self, calls: &[Call]) -> String {
        let Layout { outer: [open, close], inner: [before, between, after], gap } = self.layout();
        let each =
            calls.iter().map(|it| format!("{before}{}{between}{}{after}", it.name, it.arguments));
        [open, Vec::from_iter(each).join(gap.unwrap_or("\n")), close].concat()
    }

    /// What a call can begin with. With none, only its place tells it from text.
    pub(super) fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Tagged => &["<tool_call>"],
            Self::List(marks) => marks,
            Self::Named => &["[TOOL_CALLS]"],
            Self::Gemma => &["<|tool_call>"],
            Self::Bare | Self::Harmony => &[],
        }
    }

    /// The calls that `text` begins with, and what follows. `None` if they are not whole, or malformed.
    /// At the `end` of an answer, a closing tag may be missing.
    pub(super) fn parse<'t>(
        self,
        text: &'t str,
        tools: &[Tool],
        is_end: bool,
    ) -> Option<(Vec<Call>, &'t str)> {
        let text =
            self.marks().iter().find_map(|mark| after(text, mark)).unwrap_or(text).trim_start();
        let closed = |(call, rest): (Call, &'t str), tag| {
            Some((
                vec![call],
                after(rest, tag).or((is_end && rest.trim().is_empty()).then_some(""))?,
            ))
        };
        match self {
            Self::Tagged if text.starts_with('<') => closed(in_tags(text, tools)?, "</tool_call>"),
            Self::Tagged => {
                let (object, rest) = json(text)?;
                closed((call_of(&object)?, rest), "</tool_call>")
            }
            Self::List(_) => match json(text)? {
                (Value::Array(all), rest) if !all.is_empty() => {
                    Some((all.iter().map(call_of).collect::<Option<_>>()?, rest))
                }
                (one, rest) => Some((vec![call_of(&one)?], rest)),
            },
            Self::Named => {
                let (head, rest) = text.split_once("[ARGS]")?;
                let (arguments, rest) = json(rest)?;
                Some((vec![call(head.split("[CALL_ID]").next()?, &arguments)?], rest))
            }
            Self::Bare => {
                let (object, rest) = json(text)?;
                let call =
                    call_of(&object).filter(|call| tools.iter().any(|it| it.name == call.name))?;
                Some((vec![call], rest))
            }
            Self::Gemma => {
                let (name, rest) =
                    text.strip_prefix("call:")?.split_at(text.find('{')? - "call:".len());
                let (arguments, rest) = gemma::value(rest)?;
                closed((call(name, &arguments)?, rest), "<tool_call|>")
            }
            Self::Harmony => None,
        }
    }
}

/// Its id is left to the caller.
pub(super) fn call(name: &str, arguments: &Value) -> Option<Call> {
    Some(Call::new(String::new(), name.trim().into(), arguments))
        .filter(|it| it.arguments.is_object() && !it.name.is_empty())
}

fn call_of(object: &Value) -> Option<Call> {
    call(object["name"].as_str()?, object.get("arguments").unwrap_or(&object["parameters"]))
}

pub(super) fn after<'t>(text: &'t str, mark: &str) -> Option<&'t str> {
    text.trim_start().strip_prefix(mark)
}

/// The value that `text` begins with, and what follows.
pub(super) fn json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Qwen3.5's form, in which a text has no quotes, so that only the schema tells it from a number.
fn in_tags<'t>(text: &'t str, tools: &[Tool]) -> Option<(Call, &'t str)> {
    let (name, mut rest) = after(text, "<function=")?.split_once('>')?;
    let schema = tools.iter().find(|it| it.name == name).map_or(&Value::Null, |it| &it.parameters);
    let mut arguments = Map::new();
    while let Some(parameter) = after(rest, "<parameter=") {
        let (key, parameter) = parameter.split_once('>')?;
        let value;
        (value, rest) = parameter.split_once("</parameter>")?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        let typed = match value.trim() {
            "None" | "null" if allows(&schema["properties"][key], "null") => Some(Value::Null),
            _ if allows(&schema["properties"][key], "string") => None,
            // The template writes these as Python does.
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            other => serde_json::from_str(other).ok(),
        };
        arguments.insert(key.into(), typed.unwrap_or_else(|| value.into()));
    }
    Some((call(name, &arguments.into())?, after(rest, "</function>")?))
}

fn allows(schema: &Value, kind: &str) -> bool {
    let list = |key| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || list("type").any(|it| it == kind)
        || list("anyOf").any(|it| allows(it, kind))
}
