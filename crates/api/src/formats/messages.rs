//! Anthropic's `/v1/messages`.

use serde_json::{Value, json};

use super::{Ask, Format, Input, News, chat, merged};
use crate::answer::{Ending, State};
use crate::conversation::{Call, Conversation, Role, Tool, ToolChoice, Turn};
use crate::dialect::Part;
use crate::fields::{Fields, text_at, text_of};
use crate::{Frame, Refusal, Service};

pub(super) fn read(
    fields: &mut Fields,
    service: &Service,
) -> Result<(Ask, Box<dyn Format>), Refusal> {
    fields.refuse(&["container"])?;
    let mut chat = Conversation::default();
    if let Some(system) =
        fields.read("system", |it| text_of(&it, "\n\n"))?.filter(|it| !it.is_empty())
    {
        chat.add_text(Role::System, &system);
    }
    let messages: Vec<Value> = fields.required("messages")?;
    messages
        .iter()
        .try_for_each(|it| add_message(it, &mut chat))
        .map_err(|problem| Refusal::of_field("messages", problem))?;
    // The answer goes on from a last turn of its own.
    let begun = chat.turns.pop_if(|last| last.role == Role::Assistant && last.calls.is_empty());
    chat.opening = begun.map(|turn| turn.text).unwrap_or_default();

    let tool = |it: &Value| match it["type"].as_str() {
        Some("custom") | None => Tool::read(it, "input_schema"),
        Some(other) => {
            Err(format!("only tools with an input_schema are supported, and not {other:?}"))
        }
    };
    chat.tools =
        fields.read("tools", |all: Vec<Value>| all.iter().map(tool).collect())?.unwrap_or_default();
    (chat.tool_choice, chat.is_serial) =
        fields.read("tool_choice", tool_choice)?.unwrap_or_default();
    let thinks = fields.read("thinking", |it| Ok(text_at(&it, "type")? != "disabled"))?;
    chat.variables.extend(thinks.map(|it| ("enable_thinking".into(), it.into())));
    let config: Value = fields.or_default("output_config")?;
    chat.variables.extend(config.get("effort").map(|it| ("reasoning_effort".into(), it.clone())));

    let mut ask = Ask::served(Input::Chat(chat), fields, service, &["max_tokens"])?;
    ask.stop = fields.stop_texts("stop_sequences")?.unwrap_or_default();
    let format = fields
        .optional("output_format")?
        .or(config.get("format").filter(|it| !it.is_null()).cloned());
    ask.schema = format
        .map_or(Ok(None), chat::schema)
        .map_err(|problem| Refusal::of_field("output_config", problem))?;
    Ok((ask, Box::new(Messages)))
}

fn add_message(message: &Value, chat: &mut Conversation) -> Result<(), String> {
    let role = Role::named(&message["role"])?;
    let Value::Array(blocks) = &message["content"] else {
        return text_at(message, "content").map(|text| chat.add_text(role, &text));
    };
    for block in blocks {
        match block["type"].as_str() {
            Some("text") => chat.add_text(role, &text_at(block, "text")?),
            Some("thinking") => chat.turn_of(role).thought += &text_at(block, "thinking")?,
            Some("redacted_thinking") => {}
            Some("tool_use") => {
                let call =
                    Call::new(text_at(block, "id")?, text_at(block, "name")?, &block["input"]);
                chat.turn_of(role).calls.push(call);
            }
            Some("tool_result") => {
                let failure = if block["is_error"] == true { "Error: " } else { "" };
                let text = failure.to_owned() + &text_of(&block["content"], "\n\n")?;
                chat.turns.push(Turn::result(text_at(block, "tool_use_id")?, text));
            }
            _ => {
                return Err(format!(
                    "only text can be read, and a block has the type {}",
                    block["type"]
                ));
            }
        }
    }
    Ok(())
}

/// And whether only one call is wanted.
fn tool_choice(given: Value) -> Result<(ToolChoice, bool), String> {
    let choice = match given["type"].as_str() {
        Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("any") => ToolChoice::Required,
        Some("tool") => ToolChoice::Named(text_at(&given, "name")?),
        _ => return Err("its type must be auto, none, any or tool".into()),
    };
    Ok((choice, given["disable_parallel_tool_use"] == true))
}

struct Messages;

fn block(part: &Part) -> Value {
    match part {
        Part::Thought(text) => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Call(Call { id, name, arguments }) => {
            json!({ "type": "tool_use", "id": id, "name": name, "input": arguments })
        }
    }
}

fn ending(state: &State) -> Value {
    let choice = &state.choices[0];
    let stop_text = choice.completion.as_ref().and_then(|it| it.stop_text.as_ref());
    let reason = choice.ending().map(|ending| match ending {
        Ending::Length => "max_tokens",
        Ending::Calls => "tool_use",
        Ending::Stop if stop_text.is_some() => "stop_sequence",
        Ending::Stop => "end_turn",
    });
    json!({ "stop_reason": reason, "stop_sequence": stop_text })
}

/// Here the input's tokens do not include the cached ones.
fn usage(state: &State) -> Value {
    let usage = state.usage();
    json!({ "input_tokens": usage.prompt - usage.cached, "cache_read_input_tokens": usage.cached, "output_tokens": usage.new })
}

impl Format for Messages {
    fn whole(&self, state: &State) -> Value {
        let content = Value::from_iter(state.choices[0].parts.iter().map(block));
        let message = json!({
            "id": state.id("msg_"), "type": "message", "role": "assistant", "model": state.model,
            "content": content, "usage": usage(state),
        });
        merged(message, ending(state))
    }

    fn frames(&mut self, state: &State, _: usize, news: News) -> Vec<Frame> {
        let parts = &state.choices[0].parts;
        let index = parts.len().saturating_sub(1);
        let (event, data) = match news {
            News::Begin => ("message_start", json!({ "message": self.whole(state) })),
            News::Open => {
                let mut block = block(&parts[index]);
                block.get_mut("input").into_iter().for_each(|input| *input = json!({}));
                ("content_block_start", json!({ "index": index, "content_block": block }))
            }
            News::Grow(piece) => {
                let delta = match parts[index] {
                    Part::Thought(_) => json!({ "type": "thinking_delta", "thinking": piece }),
                    Part::Text(_) => json!({ "type": "text_delta", "text": piece }),
                    Part::Call(_) => json!({ "type": "input_json_delta", "partial_json": piece }),
                };
                ("content_block_delta", json!({ "index": index, "delta": delta }))
            }
            News::Close => ("content_block_stop", json!({ "index": index })),
            News::Finish => {
                ("message_delta", json!({ "delta": ending(state), "usage": usage(state) }))
            }
            News::End => ("message_stop", json!({})),
        };
        vec![Frame::named(event, data)]
    }

    fn failure(&mut self, refusal: &Refusal) -> Frame {
        Frame::named("error", refusal.to_json())
    }
}
