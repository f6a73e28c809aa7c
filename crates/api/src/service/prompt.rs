//! From a text or a conversation to a prompt's tokens, its grammar, and the reader of its answers.

use super::{LONGEST_SCHEMA, MOST_WARNINGS};
use crate::conversation::{Conversation, Role, ToolChoice, Turn};
use crate::dialect::{Reader, Syntax, Wanted};
use crate::formats::{Ask, Raw};
use crate::{Refusal, Service};

const MOST_TURNS: usize = 10_000;

/// One prompt, and what its answers need.
pub(super) struct Prepared {
    pub tokens: Vec<u32>,
    pub lark: Option<String>,
    pub reader: Option<Reader>,
}

impl Service {
    pub(super) fn prepare_raw(&self, prompt: Raw, ask: &Ask) -> Result<Prepared, Refusal> {
        let tokens = match prompt {
            Raw::Text(text) => self.tokenizer.encode(&text)?,
            Raw::Tokens(tokens) => tokens,
        };
        Ok(Prepared {
            tokens: self.fitting(tokens)?,
            lark: ask.schema.as_ref().map(Wanted::only_json),
            reader: None,
        })
    }

    pub(super) fn prepare_chat(
        &self,
        mut chat: Conversation,
        ask: &Ask,
        ignored: &mut Vec<String>,
    ) -> Result<Prepared, Refusal> {
        if !(1..=MOST_TURNS).contains(&chat.turns.len()) {
            return Err(Refusal::of_field(
                "messages",
                format!("a conversation has 1 to {MOST_TURNS} turns"),
            ));
        } else if chat.tools.iter().map(|it| it.to_template().to_string().len()).sum::<usize>()
            > LONGEST_SCHEMA
        {
            return Err(Refusal::of_field("tools", format!("the limit is {LONGEST_SCHEMA} bytes")));
        }
        if let Some(system) =
            self.settings.system.clone().filter(|_| chat.turns[0].role != Role::System)
        {
            chat.turns.insert(0, Turn::new(Role::System, system));
        }
        if chat.tool_choice == ToolChoice::None {
            chat.tools.clear();
        }
        ignored.extend(
            chat.variables
                .keys()
                .filter(|name| !self.tokenizer.template_mentions(name))
                .take(MOST_WARNINGS)
                .cloned(),
        );
        let is_sorted = ask.is_sorted || ask.schema.is_some() || chat.involves_tools();
        let dialect = is_sorted.then(|| self.dialect());
        if let Some(dialect) = dialect.filter(|_| chat.involves_tools()) {
            chat.spell_out_for(dialect);
        }
        let messages = chat.messages(dialect.is_some_and(|it| it.syntax == Syntax::Harmony));
        let text = self.tokenizer.render_chat_with(&messages, &chat.variables)? + &chat.opening;
        let tokens = self.fitting(self.tokenizer.encode_rendered(&text)?)?;
        let Some(dialect) = dialect else {
            return Ok(Prepared { tokens, lark: None, reader: None });
        };

        let must_call = matches!(chat.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
        let named = if let ToolChoice::Named(name) = &chat.tool_choice { Some(name) } else { None };
        let tools = Vec::from_iter(
            chat.tools.iter().filter(|tool| named.is_none_or(|it| *it == tool.name)),
        );
        if must_call && tools.is_empty() {
            return Err(Refusal::of_field("tool_choice", "the request has no such tool"));
        }
        let (is_enforced, is_thinking) =
            (must_call || ask.schema.is_some(), dialect.is_thinking_after(&text));
        ignored
            .extend((!is_enforced && tools.iter().any(|it| it.is_strict)).then(|| "strict".into()));
        let schema = ask.schema.as_ref().filter(|_| !must_call);
        let wanted =
            Wanted { schema, tools: &tools, is_one_call: chat.is_serial || named.is_some() };
        let lark = is_enforced.then(|| dialect.grammar(&wanted, is_thinking));
        let reader = dialect.reader(chat.tools, is_thinking);
        Ok(Prepared {
            tokens,
            lark,
            reader: Some(if chat.opening.is_empty() { reader } else { reader.within_text() }),
        })
    }

    /// The engine would refuse it too, but only after it has been copied for each choice.
    fn fitting(&self, tokens: Vec<u32>) -> Result<Vec<u32>, llm::Error> {
        match tokens.len() {
            len if len > self.context => {
                Err(llm::Error::PromptTooLong { tokens: len, context: self.context })
            }
            _ => Ok(tokens),
        }
    }
}
