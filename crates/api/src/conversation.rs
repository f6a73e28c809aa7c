//! A conversation with tools, whichever format it came in, and how a template is given it.

use llm::Message;
use serde_json::{Map, Value, json};

use crate::dialect::Dialect;
use crate::fields::text_at;

const LONGEST_NAME: usize = 128;

#[derive(Default)]
pub(crate) struct Conversation {
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    /// Whether an answer may call only one tool.
    pub is_serial: bool,
    /// For the template.
    pub variables: Map<String, Value>,
    /// How the answer begins, which is no part of the response.
    pub opening: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    System,
    User,
    Assistant,
    Tool,
}

pub(crate) struct Turn {
    pub role: Role,
    pub text: String,
    pub thought: String,
    pub calls: Vec<Call>,
    /// In a tool's turn: of the call that it answers.
    pub call_id: String,
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Clone)]
pub(crate) struct Tool {
    pub name: String,
    description: String,
    /// A JSON schema.
    pub parameters: Value,
    pub is_strict: bool,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

impl Role {
    pub fn named(name: &Value) -> Result<Self, String> {
        match name.as_str() {
            Some("system" | "developer") => Ok(Self::System),
            Some("user") => Ok(Self::User),
            Some("assistant") => Ok(Self::Assistant),
            Some("tool") => Ok(Self::Tool),
            _ => Err(format!("the role {name} is not system, user, assistant or tool")),
        }
    }
}

impl Turn {
    pub fn new(role: Role, text: String) -> Self {
        let (thought, calls, call_id, name) = Default::default();
        Self { role, text, thought, calls, call_id, name }
    }

    pub fn result(call_id: String, text: String) -> Self {
        Self { call_id, ..Self::new(Role::Tool, text) }
    }
}

impl Call {
    /// OpenAI's formats have the `arguments` as JSON within a text, and templates want an object.
    pub fn new(id: String, name: String, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::Null => json!({}),
            Value::String(text) if text.is_empty() => json!({}),
            Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| arguments.clone()),
            _ => arguments.clone(),
        };
        Self { id, name, arguments }
    }

    pub fn to_template(&self) -> Value {
        json!({ "id": self.id, "type": "function", "function": { "name": self.name, "arguments": self.arguments } })
    }
}

impl Tool {
    /// The `definition` has its schema under the key `schema`.
    pub fn read(definition: &Value, schema: &str) -> Result<Self, String> {
        let name = text_at(definition, "name")?;
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:/".contains(it));
        if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
            return Err(format!(
                "a name has 1 to {LONGEST_NAME} letters, digits or any of _-.:/, unlike {name:?}"
            ));
        }
        let parameters = match &definition[schema] {
            Value::Null => {
                json!({ "type": "object", "properties": {}, "additionalProperties": false })
            }
            given @ Value::Object(_) => given.clone(),
            _ => return Err(format!("the {schema} of {name} must be a JSON schema")),
        };
        let description = definition["description"].as_str().unwrap_or_default().into();
        Ok(Self { name, description, parameters, is_strict: definition["strict"] == true })
    }

    pub fn to_template(&self) -> Value {
        let Self { name, description, parameters, .. } = self;
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    }
}

impl Conversation {
    /// For formats that have a turn in several items: the last turn if it is of this role, or else a new one.
    pub fn turn_of(&mut self, role: Role) -> &mut Turn {
        if self.turns.last().is_none_or(|last| last.role != role) {
            self.turns.push(Turn::new(role, String::new()));
        }
        self.turns.last_mut().expect("there is one now")
    }

    /// Likewise, as a new paragraph.
    pub fn add_text(&mut self, role: Role, text: &str) {
        let turn = self.turn_of(role);
        turn.text.extend([if turn.text.is_empty() { "" } else { "\n\n" }, text]);
    }

    /// Whether a template must know of tools to show it.
    pub fn involves_tools(&self) -> bool {
        !self.tools.is_empty()
            || self.turns.iter().any(|it| it.role == Role::Tool || !it.calls.is_empty())
    }

    /// Writes what a template would drop as text instead.
    pub fn spell_out_for(&mut self, dialect: &Dialect) {
        for turn in self.turns.iter_mut().filter(|it| !dialect.shows_calls && !it.calls.is_empty())
        {
            let gap = if turn.text.is_empty() { "" } else { "\n" };
            turn.text.extend([gap, &dialect.syntax.write(&std::mem::take(&mut turn.calls))]);
        }
        if dialect.shows_tools {
            if !self.tools.is_empty() {
                self.variables
                    .insert("tools".into(), self.tools.iter().map(Tool::to_template).collect());
            }
            return;
        }
        let mut turns = std::mem::take(&mut self.turns).into_iter().peekable();
        self.turns.extend(turns.next_if(|it| it.role == Role::System));
        if !self.tools.is_empty() {
            self.add_text(Role::System, &instructions(&self.tools, dialect));
        }
        // Such templates may insist that the user and the assistant take turns.
        for turn in turns {
            match turn.role {
                Role::Tool => self.add_text(
                    Role::User,
                    &format!("<tool_response>\n{}\n</tool_response>", turn.text),
                ),
                Role::User => self.add_text(Role::User, &turn.text),
                _ => self.turns.push(turn),
            }
        }
    }

    /// gpt-oss's template has its own name for a turn's `thought`.
    pub fn messages(&self, is_harmony: bool) -> Vec<Message> {
        let mut calls: &[Call] = &[];
        let message = |turn: &'_ Turn, calls: &[Call]| {
            let message = match turn.role {
                Role::System => Message::system(&turn.text),
                Role::User => Message::user(&turn.text),
                Role::Assistant => Message::assistant(&turn.text),
                Role::Tool => {
                    Message::tool(&turn.text).with_field("tool_call_id", json!(turn.call_id))
                }
            };
            let called = calls.iter().find(|it| turn.role == Role::Tool && it.id == turn.call_id);
            // It refuses a call that has both a text and a thought.
            let has_thought = !turn.thought.is_empty() && (!is_harmony || turn.text.is_empty());
            let fields = [
                turn.name.as_ref().or(called.map(|it| &it.name)).map(|name| ("name", json!(name))),
                has_thought.then(|| {
                    (if is_harmony { "thinking" } else { "reasoning_content" }, json!(turn.thought))
                }),
                (!turn.calls.is_empty())
                    .then(|| ("tool_calls", turn.calls.iter().map(Call::to_template).collect())),
            ];
            fields
                .into_iter()
                .flatten()
                .fold(message, |it, (name, value)| it.with_field(name, value))
        };
        Vec::from_iter(self.turns.iter().map(|turn| {
            if turn.role == Role::Assistant {
                calls = &turn.calls;
            }
            message(turn, calls)
        }))
    }
}

/// For a model whose template has no place for tools.
fn instructions(tools: &[Tool], dialect: &Dialect) -> String {
    let list = String::from_iter(tools.iter().map(|tool| format!("{}\n", tool.to_template())));
    let example = Call::new(String::new(), "NAME".into(), &json!({ "PARAMETER": "VALUE" }));
    format!(
        "You can call these tools:\n<tools>\n{list}</tools>\n\nTo call one, write:\n{}",
        dialect.syntax.write(&[example])
    )
}
