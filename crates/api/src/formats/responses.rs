//! OpenAI's `/v1/responses`. Nothing is stored, so each request has the whole conversation.

use serde_json::{Value, json};

use super::{Ask, Format, Input, News, chat, merged};
use crate::answer::{Ending, State};
use crate::conversation::{Call, Conversation, Role, ToolChoice, Turn};
use crate::dialect::Part;
use crate::fields::{Fields, text_at, text_of};
use crate::{Frame, Refusal, Service};

pub(super) fn read(
    fields: &mut Fields,
    service: &Service,
) -> Result<(Ask, Box<dyn Format>), Refusal> {
    fields.refuse(&["previous_response_id", "conversation", "background", "prompt"])?;
    let mut chat = chat::conversation(Vec::new(), fields)?;
    let instructions: Option<String> = fields.optional("instructions")?;
    instructions.iter().for_each(|text| chat.add_text(Role::System, text));
    let added = match fields.required("input")? {
        Value::Array(items) => items.iter().try_for_each(|item| add_item(item, &mut chat)),
        text => text_of(&text, "").map(|text| chat.add_text(Role::User, &text)),
    };
    added.map_err(|problem| Refusal::of_field("input", problem))?;
    let reasoning: Value = fields.or_default("reasoning")?;
    chat.variables
        .extend(reasoning["effort"].as_str().map(|it| ("reasoning_effort".into(), it.into())));

    let tools = chat.tools.iter().map(|it| {
        merged(
            json!({ "type": "function", "strict": it.is_strict }),
            it.to_template()["function"].take(),
        )
    });
    let tool_choice = match &chat.tool_choice {
        ToolChoice::Auto => json!("auto"),
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
    };
    let repeated = json!({
        "instructions": instructions, "tools": Value::from_iter(tools), "tool_choice": tool_choice,
        "parallel_tool_calls": !chat.is_serial, "store": false,
    });
    let mut ask = Ask::served(Input::Chat(chat), fields, service, &["max_output_tokens"])?;
    ask.schema = fields
        .read("text", |text: Value| text.get("format").cloned().map_or(Ok(None), chat::schema))?
        .flatten();
    Ok((ask, Box::new(Responses { repeated, sent: 0 })))
}

fn add_item(item: &Value, chat: &mut Conversation) -> Result<(), String> {
    match item["type"].as_str() {
        Some("message") | None => {
            chat.add_text(Role::named(&item["role"])?, &text_of(&item["content"], "")?);
        }
        Some("reasoning") => {
            chat.turn_of(Role::Assistant).thought += &text_of(&item["content"], "")?;
        }
        Some("function_call") => {
            let call =
                Call::new(text_at(item, "call_id")?, text_at(item, "name")?, &item["arguments"]);
            chat.turn_of(Role::Assistant).calls.push(call);
        }
        Some("function_call_output") => {
            chat.turns.push(Turn::result(text_at(item, "call_id")?, text_of(&item["output"], "")?));
        }
        Some(other) => return Err(format!("an item of the type {other:?} is not supported")),
    }
    Ok(())
}

struct Responses {
    /// What a response repeats of its request.
    repeated: Value,
    /// Events are numbered.
    sent: usize,
}

impl Responses {
    fn event(&mut self, name: &str, mut data: Value) -> Frame {
        data["sequence_number"] = self.sent.into();
        self.sent += 1;
        Frame::named(name, data)
    }
}

fn content(part: &Part) -> Option<Value> {
    match part {
        Part::Thought(text) => Some(json!({ "type": "reasoning_text", "text": text })),
        Part::Text(text) => {
            Some(json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] }))
        }
        Part::Call(_) => None,
    }
}

/// One that is not done has no content yet.
fn item(state: &State, index: usize, is_done: bool) -> Value {
    let part = &state.choices[0].parts[index];
    let content = Vec::from_iter(is_done.then(|| content(part)).flatten());
    let (prefix, fields) = match part {
        Part::Thought(_) => {
            ("rs_", json!({ "type": "reasoning", "summary": [], "content": content }))
        }
        Part::Text(_) => {
            ("msg_", json!({ "type": "message", "role": "assistant", "content": content }))
        }
        Part::Call(Call { id, name, arguments }) => {
            let arguments = if is_done { arguments.to_string() } else { String::new() };
            (
                "fc_",
                json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }),
            )
        }
    };
    let status = if is_done { "completed" } else { "in_progress" };
    merged(json!({ "id": format!("{}{index}", state.id(prefix)), "status": status }), fields)
}

fn status(state: &State) -> &'static str {
    match state.choices[0].ending() {
        None => "in_progress",
        Some(Ending::Length) => "incomplete",
        Some(Ending::Stop | Ending::Calls) => "completed",
    }
}

impl Format for Responses {
    fn whole(&self, state: &State) -> Value {
        let (choice, usage) = (&state.choices[0], state.usage());
        let usage = choice.ending().map(|_| {
            json!({
                "input_tokens": usage.prompt, "input_tokens_details": { "cached_tokens": usage.cached },
                "output_tokens": usage.new, "total_tokens": usage.prompt + usage.new,
                "output_tokens_details": { "reasoning_tokens": state.tokenizer.encode_plain(&choice.thought()).map_or(0, |it| it.len()) },
            })
        });
        let cut = (choice.ending() == Some(Ending::Length))
            .then(|| json!({ "reason": "max_output_tokens" }));
        let output =
            Value::from_iter((0..choice.parts.len()).map(|index| item(state, index, true)));
        let response = json!({
            "id": state.id("resp_"), "object": "response", "created_at": state.stamp.created, "model": state.model,
            "status": status(state), "error": null, "incomplete_details": cut, "output": output, "usage": usage,
        });
        merged(response, self.repeated.clone())
    }

    fn frames(&mut self, state: &State, _: usize, news: News) -> Vec<Frame> {
        let events = match news {
            News::Begin => ["created", "in_progress"]
                .map(|name| (name.into(), json!({ "response": self.whole(state) })))
                .into(),
            News::End => vec![(status(state).into(), json!({ "response": self.whole(state) }))],
            News::Finish => Vec::new(),
            News::Open | News::Grow(_) | News::Close => events_of_part(state, news),
        };
        events
            .into_iter()
            .map(|(name, data)| self.event(&format!("response.{name}"), data))
            .collect()
    }

    fn failure(&mut self, refusal: &Refusal) -> Frame {
        self.event(
            "error",
            merged(
                refusal.to_json(),
                json!({ "message": refusal.to_string(), "code": null, "param": null }),
            ),
        )
    }
}

fn events_of_part(state: &State, news: News) -> Vec<(String, Value)> {
    let index = state.choices[0].parts.len() - 1;
    let part = &state.choices[0].parts[index];
    let of_item = |name: &str, is_done| {
        (name.to_owned(), json!({ "output_index": index, "item": item(state, index, is_done) }))
    };
    let place = json!({ "item_id": item(state, index, false)["id"], "output_index": index });
    let (kind, place) = match part {
        Part::Thought(_) => ("reasoning_text", merged(place, json!({ "content_index": 0 }))),
        Part::Text(_) => {
            ("output_text", merged(place, json!({ "content_index": 0, "logprobs": [] })))
        }
        Part::Call(_) => ("function_call_arguments", place),
    };
    let within = |name: String, data| (name, merged(place.clone(), data));
    let of_content =
        |name: &str| content(part).map(|it| within(name.into(), json!({ "part": it })));
    match news {
        News::Open => [of_item("output_item.added", false)]
            .into_iter()
            .chain(of_content("content_part.added"))
            .collect(),
        News::Grow(piece) => vec![within(format!("{kind}.delta"), json!({ "delta": piece }))],
        _ => {
            let whole = match part {
                Part::Thought(text) | Part::Text(text) => json!({ "text": text }),
                Part::Call(call) => {
                    json!({ "name": call.name, "arguments": call.arguments.to_string() })
                }
            };
            let done = [within(format!("{kind}.done"), whole)]
                .into_iter()
                .chain(of_content("content_part.done"));
            done.chain([of_item("output_item.done", true)]).collect()
        }
    }
}
