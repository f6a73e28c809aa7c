//! The usual ways to use an engine: one prompt, a list of them, and a chat.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::engine::InOrder;
use crate::sampler::Sampler;
use crate::{
    Completion, Engine, Error, Event, GenerateOptions, Message, Request, Session, Tokenizer,
};

/// Samples and decodes text, on rank 0.
pub struct Generator<'a> {
    tokenizer: &'a Tokenizer,
    sampler: Sampler,
    options: GenerateOptions,
    interruption: Option<&'a AtomicBool>,
}

impl<'a> Generator<'a> {
    /// Fails if an option is out of range.
    pub fn new(tokenizer: &'a Tokenizer, options: &GenerateOptions) -> Result<Self, Error> {
        let (sampler, options) = (Sampler::new(options)?, options.clone());
        Ok(Self { tokenizer, sampler, options, interruption: None })
    }

    /// While `flag` is set, [`Generator::complete`] and [`Generator::chat`] end with
    /// [`Error::Interrupted`], within a step.
    pub fn stopping_on(self, flag: &'a AtomicBool) -> Self {
        Self { interruption: Some(flag), ..self }
    }

    /// Continues `prompt`. `on_text` gets the text as it comes, in whole characters; its error ends
    /// the generating.
    pub fn complete<E: From<Error>>(
        &mut self,
        session: &mut Session,
        prompt: &[u32],
        mut on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Completion, E> {
        let mut engine = Engine::new(session, self.tokenizer);
        let request = Request::new(prompt.to_vec(), &self.options).streaming();
        engine.submit_with(request, Box::new(&mut self.sampler))?;
        loop {
            if self.interruption.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(Error::Interrupted.into());
            }
            for (_, event) in engine.step()? {
                match event {
                    Event::Token(_) | Event::Logprobs(_) => {}
                    Event::Text(text) => on_text(&text)?,
                    Event::Finished(outcome) => return Ok(outcome?),
                }
            }
        }
    }

    /// Continues many prompts, [`Plan::concurrency`](crate::Plan::concurrency) at once. Each comes
    /// with a tag of the caller's, and `done` gets that with its completion or its own error, in the
    /// order of the prompts.
    ///
    /// Each gets what a new generator's [`Generator::complete`] would give it: sampling starts from
    /// the seed every time. An error of `prompts` or of `done` ends the run.
    pub fn complete_all<T: Send, E: From<Error>>(
        &self,
        session: &mut Session,
        prompts: impl IntoIterator<Item = Result<(T, Vec<u32>), E>>,
        mut done: impl FnMut(T, Result<Completion, Error>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut prompts, mut outcomes) =
            (prompts.into_iter().fuse(), InOrder::new(session.plan()));
        let mut engine = Engine::new(session, self.tokenizer).for_one_pass();
        loop {
            while engine.has_room()
                && outcomes.has_room()
                && let Some(prompt) = prompts.next()
            {
                let (tag, prompt) = prompt?;
                match engine.submit(Request::new(prompt, &self.options)) {
                    Ok(id) => outcomes.expect(id, tag),
                    Err(error) => outcomes.push(tag, Err(error)),
                }
            }
            if outcomes.is_empty() {
                return Ok(());
            }
            for (id, event) in engine.step()? {
                if let Event::Finished(outcome) = event {
                    outcomes.finish(id, outcome);
                }
            }
            outcomes.ready().try_for_each(|(tag, outcome)| done(tag, outcome))?;
        }
    }

    /// Answers the user's `text`, and adds both to `history`. The KV cache is kept from turn to turn.
    ///
    /// When the context runs short, the oldest exchanges are removed from `history`; a system
    /// message stays. After an error, `history` is as it was.
    pub fn chat<E: From<Error>>(
        &mut self,
        session: &mut Session,
        history: &mut Vec<Message>,
        text: &str,
        on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Completion, E> {
        let mut messages = history.clone();
        messages.push(Message::user(text));
        let context = session.plan().context();
        let longest_prompt = context - self.options.max_tokens.min(context / 4);
        let first = usize::from(messages[0].is_system());
        let prompt = loop {
            let can_forget = messages.len() > first + 2;
            match self.tokenizer.encode_chat(&messages) {
                Ok(prompt) if prompt.len() > longest_prompt && can_forget => {}
                Err(Error::PromptFarTooLong { .. }) if can_forget => {}
                outcome => break outcome?,
            }
            messages.drain(first..first + 2);
        };
        let completion = self.complete(session, &prompt, on_text)?;
        messages.push(Message::assistant(&completion.text));
        *history = messages;
        Ok(completion)
    }
}
