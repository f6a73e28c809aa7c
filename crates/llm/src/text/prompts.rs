//! A file of prompts: JSON Lines, or one on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use text::{Line, Lines};

use crate::{Error, Message, Tokenizer};

/// What a model is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// A plain line, or the field `prompt`.
    Text(String),
    /// The field `messages`, which has at least one.
    Conversation(Vec<Message>),
}

impl Prompt {
    /// Its tokens under the chat template, after any `system` instructions unless it has its own.
    /// A model with no template continues a plain text.
    pub fn encode(self, tokenizer: &Tokenizer, system: Option<&str>) -> Result<Vec<u32>, Error> {
        let turns = match self {
            Self::Text(text) if system.is_none() && !tokenizer.has_chat_template() => {
                return tokenizer.encode(&text);
            }
            Self::Text(text) => vec![Message::user(text)],
            Self::Conversation(turns) => turns,
        };
        let system = system.filter(|_| !turns.first().is_some_and(Message::is_system));
        tokenizer.encode_chat(&Vec::from_iter(system.map(Message::system).into_iter().chain(turns)))
    }
}

/// One line of [`Prompts`] that is not blank.
#[derive(Debug)]
#[non_exhaustive]
pub struct PromptLine {
    /// Counted from 1.
    pub number: usize,
    /// Or what is wrong with this line alone.
    pub prompt: Result<Prompt, Error>,
    /// All that the line has, if it is a JSON object.
    pub fields: Option<Map<String, Value>>,
}

/// Reads JSON Lines with `prompt` or `messages`, or a prompt on each line.
pub struct Prompts {
    path: PathBuf,
    first: Option<io::Result<Line>>,
    lines: Lines<Box<dyn BufRead>>,
    /// Whether a line that is no JSON is a fault, and not a prompt.
    must_be_json: bool,
}

impl Prompts {
    /// `-` is standard input. The first line is read at once, so that a file of the wrong kind
    /// fails before a model is loaded.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (path, input): (&Path, Box<dyn BufRead>) = if path == "-" {
            ("standard input".as_ref(), Box::new(io::stdin().lock()))
        } else {
            let file = File::open(path).map_err(|error| Error::file(path, error))?;
            (path, Box::new(BufReader::new(file)))
        };
        let mut lines = Lines::new(input);
        let first = lines.next().ok_or_else(|| Error::file(path, "it holds no prompts"))?;
        let opening = match &first {
            Ok(line) => &*line.text,
            Err(error) if error.kind() == ErrorKind::FileTooLarge => "",
            Err(error) => return Err(Error::file(path, error)),
        };
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let opens_object =
            opening.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
        let must_be_json =
            opens_object || ["jsonl", "ndjson", "json"].iter().any(|known| extension == *known);
        if ["[", "{"].contains(&opening) || must_be_json && opening.starts_with("[{") {
            let problem = "this is JSON, but not JSON Lines: put one object on each line";
            return Err(Error::file(path, problem));
        }
        Ok(Self { path: path.to_owned(), first: Some(first), lines, must_be_json })
    }

    fn parse(&self, line: String) -> (Result<Prompt, String>, Option<Map<String, Value>>) {
        let has_prompt = |object: &Value| object.get("prompt").or(object.get("messages")).is_some();
        match serde_json::from_str::<Value>(&text::without_non_finite(&line)) {
            Ok(Value::String(text)) if self.must_be_json => (Ok(Prompt::Text(text)), None),
            Ok(object) if self.must_be_json || has_prompt(&object) => (
                from_object(&object),
                if let Value::Object(all) = object { Some(all) } else { None },
            ),
            Err(error) if self.must_be_json => (
                Err(format!("this is not JSON: {}", error.to_string().replace("line 1 ", ""))),
                None,
            ),
            _ => (Ok(Prompt::Text(line)), None),
        }
    }
}

impl Iterator for Prompts {
    type Item = Result<PromptLine, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let (number, (prompt, fields)) = match self.first.take().or_else(|| self.lines.next())? {
            Ok(line) => (line.number, self.parse(line.text)),
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) =>
            {
                (self.lines.number(), (Err(error.to_string()), None))
            }
            Err(error) => return Some(Err(Error::file(&self.path, error))),
        };
        Some(Ok(PromptLine { number, prompt: prompt.map_err(Error::BadPrompt), fields }))
    }
}

fn from_object(object: &Value) -> Result<Prompt, String> {
    match (&object["prompt"], &object["messages"]) {
        (Value::String(text), Value::Null) => Ok(Prompt::Text(text.clone())),
        (Value::Null, Value::Array(turns)) if !turns.is_empty() => {
            turns.iter().map(message).collect::<Result<_, _>>().map(Prompt::Conversation)
        }
        _ => {
            Err(r#"expected an object with either a text "prompt" or a list of "messages""#.into())
        }
    }
}

fn message(turn: &Value) -> Result<Message, String> {
    let content = match &turn["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        content => content.as_str().map(String::from),
    };
    let content: String = content.ok_or(r#"a message needs text as its "content""#)?;
    match turn["role"].as_str() {
        Some("system") => Ok(Message::system(content)),
        Some("user") => Ok(Message::user(content)),
        Some("assistant") => Ok(Message::assistant(content)),
        _ => Err(format!("the role {} is not system, user or assistant", turn["role"])),
    }
}
