//! Convoy's own: a line of a file of prompts, and its row.

use serde_json::{Value, json};

use super::{Ask, Format, Input, News, Raw, chat, merged};
use crate::answer::State;
use crate::conversation::{Role, Turn};
use crate::dialect::Part;
use crate::fields::Fields;
use crate::{Frame, Refusal, Service};

pub(crate) fn read(
    fields: &mut Fields,
    service: &Service,
) -> Result<(Ask, Box<dyn Format>), Refusal> {
    let settings = service.settings();
    let is_raw =
        settings.raw || settings.system.is_none() && !service.tokenizer().has_chat_template();
    let input = match (fields.optional("prompt")?, chat::turns(fields)?) {
        (Some(Value::String(text)), None) if is_raw => {
            fields
                .refuse(&["tools"])
                .map_err(|_| Refusal::of_field("tools", "a raw prompt has no place for them"))?;
            Input::Raw(vec![Raw::Text(text)])
        }
        (Some(Value::String(text)), None) => {
            Input::Chat(chat::conversation(vec![Turn::new(Role::User, text)], fields)?)
        }
        (None, Some(turns)) if !turns.is_empty() => Input::Chat(chat::conversation(turns, fields)?),
        _ => {
            return Err(Refusal::new(
                400,
                r#"expected an object with either a text "prompt" or a list of "messages""#,
            ));
        }
    };
    let mut ask = Ask::new(input, fields, service, &["max_tokens", "max_completion_tokens"])?;
    ask.stop = fields.stop_texts("stop")?.unwrap_or_else(|| settings.stop.clone());
    ask.schema =
        fields.read("response_format", chat::schema)?.unwrap_or_else(|| settings.schema.clone());
    ask.logprobs = if fields.has_number("logprobs") {
        fields.top_logprobs("logprobs")
    } else {
        chat::top_logprobs(fields)
    }?
    .or(settings.logprobs);
    ask.is_sorted = false;
    let format = Row { has_logprobs: ask.logprobs.is_some() };
    Ok((ask, Box::new(format)))
}

struct Row {
    has_logprobs: bool,
}

impl Format for Row {
    fn whole(&self, state: &State) -> Value {
        let choice = &state.choices[0];
        let mut row = merged(json!(choice.completion), chat::thought_and_calls(choice));
        row["text"] = choice.text().into();
        row["finish_reason"] = chat::finish_reason(choice).into();
        if self.has_logprobs {
            row["logprobs"] = chat::logprobs(state, &choice.logprobs);
        }
        row
    }

    fn frames(&mut self, state: &State, choice: usize, news: News) -> Vec<Frame> {
        match (news, state.choices[choice].parts.last()) {
            (News::Grow(piece), Some(Part::Text(_))) => vec![Frame::unnamed(piece)],
            _ => Vec::new(),
        }
    }
}
