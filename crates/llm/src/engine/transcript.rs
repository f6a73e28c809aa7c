//! A request's text, up to the first of its stop texts.

use crate::text::TextStream;
use crate::{Error, Tokenizer};

pub(super) struct Transcript<'t> {
    stream: TextStream<'t>,
    stop_texts: Vec<String>,
    /// Special tokens that get a text.
    marks: Vec<(u32, String)>,
    text: String,
    /// The bytes of it in which no stop text can begin.
    certain: usize,
    /// How many of those have been taken.
    shown: usize,
}

impl<'t> Transcript<'t> {
    pub fn after(
        tokenizer: &'t Tokenizer,
        prompt: &[u32],
        stop_texts: Vec<String>,
        marks: Vec<(u32, String)>,
    ) -> Result<Self, Error> {
        if stop_texts.iter().any(String::is_empty) {
            return Err(Error::option("stop", "a stop text cannot be empty"));
        }
        Ok(Self {
            stream: TextStream::after(tokenizer, prompt),
            stop_texts,
            marks,
            text: String::new(),
            certain: 0,
            shown: 0,
        })
    }

    pub fn has_stop_texts(&self) -> bool {
        !self.stop_texts.is_empty()
    }

    /// Returns whether a stop text has appeared.
    pub fn extend(&mut self, tokens: &[u32], are_last: bool) -> Result<bool, Error> {
        // Token by token, so that the text does not depend on whether it is streamed.
        for &token in tokens {
            self.text += &self.stream.push(token)?;
            self.text.extend(self.marks.iter().find(|it| it.0 == token).map(|it| &*it.1));
        }
        if are_last {
            self.text += &self.stream.unshown()?;
        }
        let (first, stops) = (self.certain, &self.stop_texts);
        let open = &self.text[first..];
        let stop = stops.iter().filter_map(|stop| open.find(stop)).min();
        let may_begin_one = |&at: &usize| stops.iter().any(|stop| stop.starts_with(&open[at..]));
        let held_back = || open.char_indices().map(|(at, _)| at).find(may_begin_one);
        self.certain += stop.or_else(|| held_back().filter(|_| !are_last)).unwrap_or(open.len());
        Ok(stop.is_some())
    }

    /// What has become certain since the last call.
    pub fn take_new(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.shown, self.certain)..self.certain]
    }

    /// With the stop text that follows it.
    pub fn into_text(mut self) -> (String, Option<String>) {
        let rest = self.text.split_off(self.certain);
        (self.text, self.stop_texts.into_iter().find(|stop| rest.starts_with(stop)))
    }
}
