//! `generate --prompts`: a file of JSON Lines, or with a prompt on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use llm::Message;
use serde_json::Value;
use text::{Line, Lines};

pub enum Prompt {
    Text(String),
    Conversation(Vec<Message>),
}

/// Yields each line's number, and its prompt or what is wrong with it.
pub struct Prompts {
    name: String,
    first: Option<Line>,
    lines: Lines<Box<dyn BufRead>>,
    /// Whether a line that is no JSON is a fault, and not a prompt.
    must_be_json: bool,
}

impl Prompts {
    /// Reads the first line, so that a file of the wrong kind fails before a model is loaded.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, input): (_, Box<dyn BufRead>) = if path == "-" {
            ("standard input".into(), Box::new(io::stdin().lock()))
        } else {
            let file =
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            (path.display().to_string(), Box::new(BufReader::new(file)))
        };
        let mut lines = Lines::new(input);
        let first = lines.next().with_context(|| format!("{name} holds no prompts"))?;
        let first = first.with_context(|| name.clone())?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let opens_object =
            first.text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
        let must_be_json =
            opens_object || ["jsonl", "ndjson", "json"].iter().any(|known| extension == *known);
        let is_one_value =
            ["[", "{"].contains(&&*first.text) || must_be_json && first.text.starts_with("[{");
        ensure!(!is_one_value, "{name} is JSON, but not JSON Lines: put one object on each line");
        Ok(Self { name, first: Some(first), lines, must_be_json })
    }

    fn parse(&self, line: String) -> Result<Prompt> {
        match serde_json::from_str::<Value>(&line) {
            Ok(Value::String(text)) if self.must_be_json => Ok(Prompt::Text(text)),
            Ok(object)
                if self.must_be_json
                    || object.get("prompt").or(object.get("messages")).is_some() =>
            {
                from_object(&object)
            }
            Err(error) if self.must_be_json => {
                bail!("this is not JSON: {}", error.to_string().replace("line 1 ", ""))
            }
            _ => Ok(Prompt::Text(line)),
        }
    }
}

impl Iterator for Prompts {
    type Item = Result<(usize, Result<Prompt>)>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.first.take().map(Ok).or_else(|| self.lines.next())? {
            Ok(line) => Ok((line.number, self.parse(line.text))),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Ok((self.lines.number(), Err(error.into())))
            }
            Err(error) => Err(anyhow!(error).context(self.name.clone())),
        })
    }
}

fn from_object(object: &Value) -> Result<Prompt> {
    match (&object["prompt"], &object["messages"]) {
        (Value::String(text), Value::Null) => Ok(Prompt::Text(text.clone())),
        (Value::Null, Value::Array(turns)) if !turns.is_empty() => {
            turns.iter().map(message).collect::<Result<_>>().map(Prompt::Conversation)
        }
        _ => bail!(r#"expected an object with either a text "prompt" or a list of "messages""#),
    }
}

fn message(turn: &Value) -> Result<Message> {
    let content = match &turn["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        content => content.as_str().map(String::from),
    };
    let content: String = content.context(r#"a message needs text as its "content""#)?;
    match turn["role"].as_str() {
        Some("system") => Ok(Message::system(content)),
        Some("user") => Ok(Message::user(content)),
        Some("assistant") => Ok(Message::assistant(content)),
        _ => bail!("the role {} is not system, user or assistant", turn["role"]),
    }
}
