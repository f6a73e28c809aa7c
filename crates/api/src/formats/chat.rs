//! OpenAI's `/v1/chat/completions`, and the parts of it that other formats share.

use llm::Logprobs;
use serde_json::{Value, json};

use super::{Ask, Format, Input, News, merged};
use crate::answer::{Choice, Ending, State};
use crate::conversation::{Call, Conversation, Role, Tool, ToolChoice, Turn};
use crate::dialect::Part;
use crate::fields::{Fields, text_at, text_of};
use crate::{Frame, Refusal, Service};

pub(super) fn read(
    fields: &mut Fields,
    service: &Service,
) -> Result<(Ask, Box<dyn Format>), Refusal> {
    fields.refuse(&["audio", "functions", "function_call", "web_search_options"])?;
    let turns =
        turns(fields)?.ok_or_else(|| Refusal::of_field("messages", "this field is required"))?;
    let input = Input::Chat(conversation(turns, fields)?);
    let mut ask = Ask::served(input, fields, service, &["max_tokens", "max_completion_tokens"])?;
    ask.stop = fields.stop_texts("stop")?.unwrap_or_default();
    ask.schema = fields.read("response_format", schema)?.flatten();
    ask.choices = fields.optional("n")?.unwrap_or(1);
    ask.logprobs = top_logprobs(fields)?;
    let chunks = Chunks::new(fields, &ask, ["chatcmpl-", "chat.completion.chunk"])?;
    Ok((ask, Box::new(Chat(chunks))))
}

pub(super) fn turns(fields: &mut Fields) -> Result<Option<Vec<Turn>>, Refusal> {
    fields.read("messages", |all: Vec<Value>| all.iter().map(turn).collect())
}

fn turn(message: &Value) -> Result<Turn, String> {
    let mut turn = Turn::new(Role::named(&message["role"])?, text_of(&message["content"], "")?);
    if message["content"].is_null() && turn.role != Role::Assistant {
        return Err(r#"a message needs text as its "content""#.into());
    }
    let text = |name| message[name].as_str().map(String::from);
    turn.name = text("name");
    turn.thought = text("reasoning_content").or(text("reasoning")).unwrap_or_default();
    turn.call_id = text("tool_call_id").unwrap_or_default();
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        let (id, function) = (text_at(call, "id").unwrap_or_default(), &call["function"]);
        turn.calls.push(Call::new(id, text_at(function, "name")?, &function["arguments"]));
    }
    Ok(turn)
}

/// With the request's tools and the template's variables.
pub(super) fn conversation(turns: Vec<Turn>, fields: &mut Fields) -> Result<Conversation, Refusal> {
    // `/v1/responses` has a function's fields one level higher.
    let function = |it: &Value| match it["type"].as_str() {
        Some("function") | None => Ok(it.get("function").unwrap_or(it).clone()),
        Some(other) => Err(format!("only functions are supported, and not {other:?}")),
    };
    let tools =
        |all: Vec<Value>| all.iter().map(|it| Tool::read(&function(it)?, "parameters")).collect();
    let tool_choice = |choice: Value| match choice.as_str() {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        Some(_) => Err("expected auto, none, required or a function".into()),
        None => text_at(&function(&choice)?, "name").map(ToolChoice::Named),
    };
    let mut conversation = Conversation {
        turns,
        tools: fields.read("tools", tools)?.unwrap_or_default(),
        tool_choice: fields.read("tool_choice", tool_choice)?.unwrap_or_default(),
        is_serial: fields.optional("parallel_tool_calls")? == Some(false),
        variables: fields.or_default("chat_template_kwargs")?,
        opening: String::new(),
    };
    if conversation.variables.contains_key("messages") {
        return Err(Refusal::of_field(
            "chat_template_kwargs",
            "messages come from the conversation",
        ));
    }
    let effort = fields.optional::<String>("reasoning_effort")?;
    conversation.variables.extend(effort.map(|it| ("reasoning_effort".into(), it.into())));
    Ok(conversation)
}

/// How many of the likeliest tokens to list, if log-probabilities are wanted.
pub(super) fn top_logprobs(fields: &mut Fields) -> Result<Option<usize>, Refusal> {
    match (fields.or_default("logprobs")?, fields.top_logprobs("top_logprobs")?) {
        (true, top) => Ok(top.or(Some(0))),
        (false, None | Some(0)) => Ok(None),
        (false, _) => Err(Refusal::of_field("top_logprobs", "logprobs must be true for this")),
    }
}

/// Of a `response_format`, unless that is plain text.
pub(super) fn schema(format: Value) -> Result<Option<Value>, String> {
    let given = format.get("json_schema").unwrap_or(&format).get("schema").cloned();
    match format["type"].as_str() {
        Some("text") => Ok(None),
        Some("json_object") => Ok(given.or(Some(json!({ "type": "object" })))),
        Some("json_schema") => given.map(Some).ok_or("it has no schema".into()),
        _ => Err("its type must be text, json_object or json_schema".into()),
    }
}

/// What this format and `/v1/completions` have around their choices.
pub(super) struct Chunks {
    /// Of an id, and the `object` of a chunk.
    names: [&'static str; 2],
    includes_usage: bool,
    pub has_logprobs: bool,
    /// For each choice, how many of those have been sent.
    sent: Vec<usize>,
}

impl Chunks {
    pub fn new(fields: &mut Fields, ask: &Ask, names: [&'static str; 2]) -> Result<Self, Refusal> {
        let includes_usage = fields.or_default::<Value>("stream_options")?["include_usage"] == true;
        Ok(Self { names, includes_usage, has_logprobs: ask.logprobs.is_some(), sent: Vec::new() })
    }

    pub fn whole(
        &self,
        state: &State,
        object: &str,
        choices: impl Iterator<Item = Value>,
    ) -> Value {
        let usage = state.usage();
        let usage = json!({
            "prompt_tokens": usage.prompt, "completion_tokens": usage.new, "total_tokens": usage.prompt + usage.new,
            "prompt_tokens_details": { "cached_tokens": usage.cached },
        });
        merged(self.envelope(state, object, choices.collect()), json!({ "usage": usage }))
    }

    pub fn chunk(&self, state: &State, choice: Value) -> Frame {
        Frame::unnamed(self.envelope(state, self.names[1], vec![choice]))
    }

    pub fn end(&self, state: &State) -> Vec<Frame> {
        let usage = self.includes_usage.then(|| self.whole(state, self.names[1], [].into_iter()));
        usage.map(Frame::unnamed).into_iter().chain([Frame::unnamed("[DONE]")]).collect()
    }

    /// The first of a choice's log-probabilities that is not sent yet. They all count as sent then.
    pub fn first_unsent(&mut self, state: &State, choice: usize) -> usize {
        self.sent.resize(state.choices.len(), 0);
        std::mem::replace(&mut self.sent[choice], state.choices[choice].logprobs.len())
    }

    fn envelope(&self, state: &State, object: &str, choices: Vec<Value>) -> Value {
        let head = json!({ "id": state.id(self.names[0]), "object": object, "created": state.stamp.created, "model": state.model });
        merged(head, Value::from_iter([("choices", choices)]))
    }
}

pub(super) fn finish_reason(choice: &Choice) -> Option<&'static str> {
    choice.ending().map(|ending| match ending {
        Ending::Stop => "stop",
        Ending::Length => "length",
        Ending::Calls => "tool_calls",
    })
}

pub(super) fn logprobs(state: &State, all: &[Logprobs]) -> Value {
    let entry = |id, logprob: f32| {
        let bytes = state.tokenizer.token_bytes(id).unwrap_or_default();
        json!({ "id": id, "token": String::from_utf8_lossy(bytes), "logprob": logprob, "bytes": bytes })
    };
    Value::from_iter(all.iter().filter(|it| !it.is_stop).map(|it| {
        let mut own = entry(it.token, it.logprob);
        own["top_logprobs"] = it.top.iter().map(|&(id, logprob)| entry(id, logprob)).collect();
        own
    }))
}

/// The fields that a message has only at times.
pub(super) fn thought_and_calls(choice: &Choice) -> Value {
    let calls = Vec::from_iter(choice.calls().map(|it| call(it, &it.arguments.to_string())));
    let thought = Some(choice.thought())
        .filter(|it| !it.is_empty())
        .map(|it| ("reasoning_content", json!(it)));
    thought.into_iter().chain((!calls.is_empty()).then(|| ("tool_calls", calls.into()))).collect()
}

fn call(call: &Call, arguments: &str) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": arguments } })
}

struct Chat(Chunks);

impl Chat {
    fn choice(&self, state: &State, index: usize, first_logprob: usize, body: Value) -> Value {
        let (choice, mut all) = (&state.choices[index], merged(json!({ "index": index }), body));
        let listed =
            || Value::from_iter([("content", logprobs(state, &choice.logprobs[first_logprob..]))]);
        all["logprobs"] = self.0.has_logprobs.then(listed).into();
        all["finish_reason"] = finish_reason(choice).into();
        all
    }

    fn delta(&mut self, state: &State, index: usize, delta: Value) -> Frame {
        let first = self.0.first_unsent(state, index);
        self.0.chunk(state, self.choice(state, index, first, json!({ "delta": delta })))
    }
}

impl Format for Chat {
    fn whole(&self, state: &State) -> Value {
        let choices = state.choices.iter().enumerate().map(|(index, choice)| {
            let content =
                Some(choice.text()).filter(|it| !it.is_empty() || choice.calls().next().is_none());
            let message = merged(
                json!({ "role": "assistant", "content": content }),
                thought_and_calls(choice),
            );
            self.choice(state, index, 0, json!({ "message": message }))
        });
        self.0.whole(state, "chat.completion", choices)
    }

    fn frames(&mut self, state: &State, index: usize, news: News) -> Vec<Frame> {
        let choice = &state.choices[index];
        let of_call = |fields| json!({ "tool_calls": [merged(json!({ "index": choice.calls().count() - 1 }), fields)] });
        let delta = match (news, choice.parts.last()) {
            (News::Begin, _) => {
                let role = json!({ "role": "assistant", "content": "" });
                return (0..state.choices.len())
                    .map(|index| self.delta(state, index, role.clone()))
                    .collect();
            }
            (News::Open, Some(Part::Call(new))) => of_call(call(new, "")),
            (News::Grow(piece), Some(Part::Call(_))) => {
                of_call(json!({ "function": { "arguments": piece } }))
            }
            (News::Grow(piece), Some(Part::Thought(_))) => json!({ "reasoning_content": piece }),
            (News::Grow(piece), _) => json!({ "content": piece }),
            (News::Finish, _) => json!({}),
            (News::End, _) => return self.0.end(state),
            (News::Open | News::Close, _) => return Vec::new(),
        };
        vec![self.delta(state, index, delta)]
    }
}
