//! Sorts an answer into thinking, text and tool calls as it comes. Where it is cut makes no difference.

use super::{Dialect, Syntax, Thinking, calls, harmony};
use crate::conversation::{Call, Tool};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Thought(String),
    Text(String),
    Call(Call),
}

#[derive(Clone)]
enum State {
    /// Where thinking could begin.
    Start,
    /// Up to this mark.
    Thinking(&'static str),
    /// Where an answer that is one call could begin.
    AfterThinking,
    Text,
    /// A call that turns out malformed is text, and so is all after it.
    Call,
    /// Of a message of gpt-oss.
    Header,
    /// Its message to this function.
    Arguments(String),
}

#[derive(Clone)]
pub(crate) struct Reader {
    syntax: Syntax,
    thinking: Option<Thinking>,
    /// With none, all that looks like a call is text.
    tools: Vec<Tool>,
    state: State,
    /// What cannot be sorted yet.
    held: String,
    /// Whether space only parts what follows from a mark.
    skips_space: bool,
}

impl Dialect {
    pub fn reader(&self, tools: Vec<Tool>, is_thinking: bool) -> Reader {
        let state = match self.thinking {
            _ if self.syntax == Syntax::Harmony => State::Header,
            Some(marks) if is_thinking => State::Thinking(marks.close),
            _ => State::Start,
        };
        let Self { syntax, thinking, .. } = *self;
        Reader { syntax, thinking, tools, state, held: String::new(), skips_space: is_thinking }
    }
}

impl Reader {
    /// For an answer whose text has begun in the prompt.
    pub fn within_text(self) -> Self {
        Self { state: State::Text, skips_space: false, ..self }
    }

    /// What has become clear with this `text`. At the end, that is all.
    pub fn read(&mut self, text: &str, is_end: bool) -> Vec<Part> {
        self.held += text;
        let mut parts = Vec::new();
        // A call is read from its start each time, and can only end with one of these.
        if is_end || !matches!(self.state, State::Call) || text.contains(['}', ']', '>']) {
            while let Some(next) = self.advance(is_end, &mut parts) {
                self.state = next;
            }
        }
        parts
    }

    /// Returns the next state, unless it needs more text.
    fn advance(&mut self, is_end: bool, parts: &mut Vec<Part>) -> Option<State> {
        let (is_harmony, rest) = (self.syntax == Syntax::Harmony, self.held.trim_start());
        match self.state.clone() {
            State::Start => match self.thinking {
                Some(Thinking { open, close }) if rest.starts_with(open) => {
                    self.pass(open, State::Thinking(close))
                }
                Some(Thinking { open, .. }) if open.starts_with(rest) && !is_end => None,
                _ => Some(State::AfterThinking),
            },
            State::Thinking(close) => {
                self.emit_until(&[close], is_end, |text| parts.push(Part::Thought(text)))?;
                self.pass(close, if is_harmony { State::Header } else { State::AfterThinking })
            }
            State::AfterThinking if self.syntax != Syntax::Bare || self.tools.is_empty() => {
                Some(State::Text)
            }
            State::AfterThinking if rest.starts_with('{') => Some(State::Call),
            State::AfterThinking => (is_end || !rest.is_empty()).then_some(State::Text),
            State::Text if is_harmony => {
                self.emit_until(&[harmony::END], is_end, |text| parts.push(Part::Text(text)))?;
                self.pass(harmony::END, State::Header)
            }
            State::Text => {
                let marks = if self.tools.is_empty() { &[] } else { self.syntax.marks() };
                self.emit_until(marks, is_end, |text| parts.push(Part::Text(text)))
                    .map(|()| State::Call)
            }
            State::Call => {
                let Some((calls, rest)) = self.syntax.parse(&self.held, &self.tools, is_end) else {
                    return is_end
                        .then(|| self.emit_until(&[], true, |text| parts.push(Part::Text(text))))
                        .and(None);
                };
                parts.extend(calls.into_iter().map(Part::Call));
                (self.held, self.skips_space) = (rest.into(), true);
                Some(State::AfterThinking)
            }
            State::Header => {
                let (header, _) = self.held.split_once(harmony::BODY)?;
                let next = match header.split_once("to=functions.") {
                    Some((_, name)) => State::Arguments(name.split([' ', '<']).next()?.into()),
                    None if header.contains("analysis") => State::Thinking(harmony::END),
                    None => State::Text,
                };
                self.pass(harmony::BODY, next)
            }
            State::Arguments(name) => {
                let found =
                    calls::json(rest).and_then(|(it, rest)| Some((calls::call(&name, &it)?, rest)));
                let Some((call, rest)) = found else { return is_end.then_some(State::Text) };
                parts.push(Part::Call(call));
                self.held = rest.into();
                Some(State::Header)
            }
        }
    }

    /// Drops all up to the end of `mark`.
    fn pass(&mut self, mark: &str, next: State) -> Option<State> {
        self.held.drain(..self.held.find(mark)? + mark.len());
        self.skips_space = true;
        Some(next)
    }

    /// Emits what is surely before any of the `marks`, and the space that leads up to it. `None` until one has come.
    fn emit_until(
        &mut self,
        marks: &[&str],
        is_end: bool,
        emit: impl FnOnce(String),
    ) -> Option<()> {
        if self.skips_space {
            self.held = self.held.trim_start().into();
            self.skips_space = self.held.is_empty();
        }
        let held = &self.held;
        let found = marks.iter().filter_map(|mark| held.find(mark)).min();
        let may_begin = || {
            let mut places = held.char_indices().map(|(at, _)| at);
            places
                .find(|&at| marks.iter().any(|mark| mark.starts_with(&held[at..])))
                .unwrap_or(held.len())
        };
        let limit = found.or_else(|| (!is_end && !marks.is_empty()).then(may_begin));
        let sure = limit.map_or(held.len(), |limit| held[..limit].trim_end().len());
        if sure > 0 {
            emit(self.held.drain(..sure).collect());
        }
        found.map(drop)
    }
}
