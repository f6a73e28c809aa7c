//! How a model marks its thinking and its tool calls. Its chat template tells.

mod calls;
mod gemma;
mod grammar;
mod reader;
#[cfg(test)]
mod tests;

use llm::{Message, Tokenizer};
use serde_json::{Map, json};

pub(crate) use self::calls::Syntax;
pub(crate) use self::grammar::Wanted;
pub(crate) use self::reader::{Part, Reader};
use crate::conversation::{Call, Tool};

/// The marks before and after a model's thinking.
#[derive(Clone, Copy, Debug)]
struct Thinking {
    open: &'static str,
    close: &'static str,
}

/// gpt-oss's format, in which an answer is a row of messages, each with a header that names a channel.
mod harmony {
    pub const START: &str = "<|start|>";
    pub const BODY: &str = "<|message|>";
    pub const END: &str = "<|end|>";
}

const THINKING: [Thinking; 3] = [
    Thinking { open: "<|channel>thought", close: "<channel|>" },
    Thinking { open: "[THINK]", close: "[/THINK]" },
    Thinking { open: "<think>", close: "</think>" },
];

/// Any of these may be a special token, which an answer's text would lack.
const MARKS: [&str; 20] = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "[THINK]",
    "[/THINK]",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    gemma::QUOTE,
    "<|channel|>",
    "<|constrain|>",
    harmony::START,
    harmony::BODY,
    harmony::END,
];

pub(crate) struct Dialect {
    pub syntax: Syntax,
    thinking: Option<Thinking>,
    /// Whether the template lists the tools, and whether it writes earlier calls.
    pub shows_tools: bool,
    pub shows_calls: bool,
    /// The marks that are special tokens.
    pub specials: Vec<(u32, &'static str)>,
}

impl Dialect {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        let has = |text| tokenizer.template_mentions(text);
        let syntax = [
            (has("<|channel|>") && has(harmony::BODY), Syntax::Harmony),
            (has("<|tool_call>"), Syntax::Gemma),
            (has("[ARGS]"), Syntax::Named),
            (has("[TOOL_CALLS]"), Syntax::List(&["[TOOL_CALLS]"])),
            // Granite 3.1 is told to write the first, and often writes the second.
            (has("<|tool_call|>"), Syntax::List(&["<|tool_call|>", "<tool_call>"])),
            (has("ipython") && !has("<tool_call>"), Syntax::Bare),
        ];
        let syntax = syntax.into_iter().find(|it| it.0).map_or(Syntax::Tagged, |it| it.1);

        // Many templates drop these in silence, so only a trial tells.
        let tool =
            json!({ "name": "probe7", "parameters": { "type": "object", "properties": {} } });
        let tool = Tool::read(&tool, "parameters").expect("it is a tool").to_template();
        let variables = Map::from_iter([("tools".into(), json!([tool]))]);
        let shows = |messages: &[Message], text| {
            tokenizer.render_chat_with(messages, &variables).is_ok_and(|all| all.contains(text))
        };
        let call = Call::new("123456789".into(), "called7".into(), &json!({}));
        let turns = [
            Message::user("Why?"),
            Message::assistant("").with_field("tool_calls", json!([call.to_template()])),
            Message::tool("1").with_field("tool_call_id", json!(call.id)),
        ];
        let shows_tools = shows(&turns[..1], "probe7");

        let is_in_use = |mark: &&str| {
            tokenizer.template_mentions(mark)
                || syntax.write(std::slice::from_ref(&call)).contains(mark)
        };
        let thinking = THINKING.into_iter().find(|it| has(it.close) || has(it.open));
        let marks = MARKS.into_iter().filter(|it| {
            is_in_use(it)
                || thinking.is_some_and(|marks| marks.close == *it || marks.open.starts_with(it))
        });
        // Phi-3 has a token like gpt-oss's, which is no mark there.
        let marks = marks.filter(|&it| it != harmony::END || syntax == Syntax::Harmony);
        Self {
            syntax,
            thinking,
            shows_tools,
            shows_calls: shows_tools && shows(&turns, "called7"),
            specials: marks
                .filter_map(|mark| Some((tokenizer.special_token(mark)?, mark)))
                .collect(),
        }
    }

    /// Whether a template has opened the thinking for the model, at the end of this `prompt`.
    pub fn is_thinking_after(&self, prompt: &str) -> bool {
        self.thinking.is_some_and(|it| prompt.trim_end().ends_with(it.open))
    }
}
