//! Gathers the events of a job's requests, and has its format write them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use llm::{Completion, Event, FinishReason, Logprobs, Tokenizer};
use serde_json::Value;

use crate::Refusal;
use crate::conversation::Call;
use crate::dialect::{Part, Reader};
use crate::formats::{Format, News};

/// One event of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// Its name, in a format that has any.
    pub event: Option<String>,
    /// Mostly JSON. For [`Service::accept_prompt`](crate::Service::accept_prompt), the new text.
    pub data: String,
}

/// The response to one request, as it grows.
pub struct Answer {
    pub(crate) state: State,
    pub(crate) format: Box<dyn Format>,
    pub(crate) is_streaming: bool,
    pub(crate) most_calls: usize,
}

/// What a format writes from.
pub(crate) struct State {
    pub tokenizer: Arc<Tokenizer>,
    pub model: String,
    pub stamp: Stamp,
    pub choices: Vec<Choice>,
    /// So many choices in a row have the same prompt.
    pub choices_of_prompt: usize,
}

#[derive(Clone, Copy, Hash)]
pub(crate) struct Stamp {
    pub id: u64,
    /// In seconds since 1970.
    pub created: u64,
}

/// What one of the engine's requests has yielded.
pub(crate) struct Choice {
    /// Without one, all is text.
    reader: Option<Reader>,
    pub prompt: Vec<u32>,
    pub parts: Vec<Part>,
    pub logprobs: Vec<Logprobs>,
    pub completion: Option<Completion>,
}

/// Why a choice has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Stop,
    Length,
    Calls,
}

/// In tokens. A prompt counts once, however many choices it has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub new: usize,
}

impl Answer {
    /// Whether the request asked for frames, and not for [`Answer::whole`].
    pub fn is_streaming(&self) -> bool {
        self.is_streaming
    }

    /// Whether all its requests have finished.
    pub fn is_done(&self) -> bool {
        self.state.choices.iter().all(|choice| choice.completion.is_some())
    }

    /// The frames that come before any event.
    pub fn begin(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.tell(0, News::Begin, &mut frames);
        frames
    }

    /// Takes an event of the job's request number `choice`. After an error, there is no answer.
    pub fn take(&mut self, choice: usize, event: Event) -> Result<Vec<Frame>, Refusal> {
        let mut frames = Vec::new();
        match event {
            Event::Logprobs(logprobs) => self.state.choices[choice].logprobs.push(logprobs),
            Event::Text(text) => self.read(choice, &text, false, &mut frames),
            Event::Finished(outcome) => {
                let completion = outcome?;
                self.read(
                    choice,
                    if self.is_streaming { "" } else { &completion.text },
                    true,
                    &mut frames,
                );
                if !self.state.choices[choice].parts.is_empty() {
                    self.tell(choice, News::Close, &mut frames);
                }
                self.state.choices[choice].completion = Some(completion);
                self.tell(choice, News::Finish, &mut frames);
                if self.is_done() {
                    self.tell(choice, News::End, &mut frames);
                }
            }
            _ => {}
        }
        Ok(frames)
    }

    /// The frame that ends a stream which cannot go on.
    pub fn fail(&mut self, refusal: &Refusal) -> Frame {
        self.format.failure(refusal)
    }

    /// The response, once it [is done](Answer::is_done).
    pub fn whole(&self) -> Value {
        self.format.whole(&self.state)
    }

    /// Those of its requests that have finished.
    pub fn completions(&self) -> impl Iterator<Item = &Completion> {
        self.state.choices.iter().flat_map(|choice| &choice.completion)
    }

    fn read(&mut self, index: usize, text: &str, is_end: bool, frames: &mut Vec<Frame>) {
        let parts = match &mut self.state.choices[index].reader {
            Some(reader) => reader.read(text, is_end),
            None => Vec::from_iter((!text.is_empty()).then(|| Part::Text(text.into()))),
        };
        parts.into_iter().for_each(|part| self.add(index, part, frames));
    }

    fn add(&mut self, index: usize, part: Part, frames: &mut Vec<Frame>) {
        let choice = &self.state.choices[index];
        let (opened, piece) = match (part, choice.parts.last()) {
            (Part::Call(_), _) if choice.calls().count() == self.most_calls => return,
            (Part::Call(call), _) => {
                let (id, piece) = (self.state.call_id(index), call.arguments.to_string());
                (Some(Part::Call(Call { id, ..call })), piece)
            }
            (Part::Text(piece), Some(Part::Text(_)))
            | (Part::Thought(piece), Some(Part::Thought(_))) => (None, piece),
            (Part::Text(piece), _) => (Some(Part::Text(String::new())), piece),
            (Part::Thought(piece), _) => (Some(Part::Thought(String::new())), piece),
        };
        if let Some(part) = opened {
            if !choice.parts.is_empty() {
                self.tell(index, News::Close, frames);
            }
            self.state.choices[index].parts.push(part);
            self.tell(index, News::Open, frames);
        }
        if let Some(Part::Text(all) | Part::Thought(all)) =
            self.state.choices[index].parts.last_mut()
        {
            *all += &piece;
        }
        self.tell(index, News::Grow(&piece), frames);
    }

    fn tell(&mut self, choice: usize, news: News, frames: &mut Vec<Frame>) {
        if self.is_streaming {
            frames.extend(self.format.frames(&self.state, choice, news));
        }
    }
}

impl State {
    pub fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.stamp.id)
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for same in self.choices.chunks(self.choices_of_prompt) {
            let done = || same.iter().flat_map(|choice| &choice.completion);
            usage.prompt += same[0].prompt.len();
            usage.cached += done().map(|it| it.cached_tokens).min().unwrap_or(0);
            usage.new += done().map(|it| it.tokens.len()).sum::<usize>();
        }
        usage
    }

    /// Of a choice's next call. Mistral's templates refuse all but nine letters and digits.
    fn call_id(&self, choice: usize) -> String {
        let mut hasher = DefaultHasher::new();
        (self.stamp, choice, self.choices[choice].parts.len()).hash(&mut hasher);
        format!("{:09x}", hasher.finish() >> 28)
    }
}

impl Choice {
    pub fn new(prompt: Vec<u32>, reader: Option<Reader>) -> Self {
        Self { reader, prompt, parts: Vec::new(), logprobs: Vec::new(), completion: None }
    }

    pub fn text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|it| if let Part::Text(text) = it { Some(&**text) } else { None })
            .collect()
    }

    pub fn thought(&self) -> String {
        self.parts
            .iter()
            .filter_map(|it| if let Part::Thought(text) = it { Some(&**text) } else { None })
            .collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.parts.iter().filter_map(|it| if let Part::Call(call) = it { Some(call) } else { None })
    }

    pub fn ending(&self) -> Option<Ending> {
        Some(match self.completion.as_ref()?.finish_reason {
            FinishReason::Length => Ending::Length,
            _ if self.calls().next().is_some() => Ending::Calls,
            _ => Ending::Stop,
        })
    }
}
