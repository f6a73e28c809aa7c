//! All generation: requests come and go, while their tokens are computed in shared batches.

mod batcher;
mod generation;
mod in_order;
mod picker;
mod request;
mod scheduler;
mod sequence;
mod transcript;

pub(crate) use self::batcher::Batcher;
pub(crate) use self::generation::Generation;
pub(crate) use self::in_order::InOrder;
use self::picker::AnySampler;
pub use self::request::{Completion, Event, FinishReason, GenerateOptions, Request, RequestId};
pub(crate) use self::scheduler::Scheduler;
pub(crate) use self::sequence::Prompt;
pub use self::sequence::Sequence;
use crate::sampler::Sampler;
use crate::{Error, Session, Tokenizer};

/// Generates for any number of requests, [`Plan::concurrency`](crate::Plan::concurrency) at once.
///
/// A request's result does not depend on the others, nor on a [draft](crate::Draft). Its prompt is only computed from where it
/// departs from all that is in the KV cache, or on its way there. When the cache is full, the
/// youngest requests wait, and none fails. Dropping an engine cancels its requests, and keeps the
/// cache.
///
/// ```no_run
/// use convoy_llm::{Engine, Error, Event, GenerateOptions, Request, Session, Tokenizer};
///
/// fn count(session: &mut Session, tokenizer: &Tokenizer) -> Result<(), Error> {
///     let mut engine = Engine::new(session, tokenizer);
///     for prompt in ["One, two,", "Un, deux,"] {
///         let request = Request::new(tokenizer.encode(prompt)?, &GenerateOptions::default());
///         engine.submit(request.with_stop_text("\n").streaming())?;
///     }
///     while !engine.is_idle() {
///         for (id, event) in engine.step()? {
///             if let Event::Text(text) = event {
///                 println!("{id:?}: {text}");
///             }
///         }
///     }
///     Ok(())
/// }
/// ```
pub struct Engine<'s, 'a> {
    batcher: Batcher<'s, 'a, Generation<'s>>,
    tokenizer: &'s Tokenizer,
    /// Only its room is kept from step to step.
    events: Vec<(RequestId, Event)>,
}

impl<'s, 'a> Engine<'s, 'a> {
    /// With no requests.
    pub fn new(session: &'s mut Session<'a>, tokenizer: &'s Tokenizer) -> Self {
        Self { batcher: Batcher::new(session), tokenizer, events: Vec::new() }
    }

    /// Queues a request. Fails if its options are out of range, or the model cannot take its prompt.
    pub fn submit(&mut self, request: Request) -> Result<RequestId, Error> {
        let sampler = Sampler::new(&request.options)?;
        self.submit_with(request, Box::new(sampler))
    }

    /// Queues all of the `requests`, or none.
    pub fn submit_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<RequestId>, Error> {
        let mut ids = Vec::new();
        for request in requests {
            let id = self
                .submit(request)
                .inspect_err(|_| ids.iter().for_each(|&id| _ = self.cancel(id)))?;
            ids.push(id);
        }
        Ok(ids)
    }

    /// Ends a request at once, with no further event. Returns false if it had ended already.
    pub fn cancel(&mut self, id: RequestId) -> bool {
        self.batcher.cancel(id).is_some()
    }

    /// Finishes one batch, and returns its events, which may be none. Each request's come in order.
    /// An error means that the model can run no more.
    pub fn step(&mut self) -> Result<impl Iterator<Item = (RequestId, Event)> + use<'_>, Error> {
        let Self { batcher, events, .. } = self;
        batcher.admit();
        let Session { scheduler, speculator, pool } = &mut *batcher.session;
        match speculator {
            Some(speculator) => speculator.advance(scheduler, &mut batcher.slots, pool)?,
            None => scheduler.advance(&mut batcher.slots, pool)?,
        }
        for (id, generation) in batcher.running() {
            generation.report(|event| events.push((id, event)));
        }
        batcher.retire(|id, generation, cached| {
            events.push((id, Event::Finished(generation.into_completion(cached))));
        });
        Ok(events.drain(..))
    }

    /// Whether every request has finished or been cancelled.
    pub fn is_idle(&self) -> bool {
        self.batcher.len() == 0
    }

    /// Whether one more request would start with the next step, rather than wait for another's end.
    pub fn has_room(&self) -> bool {
        self.batcher.has_room()
    }

    /// Once the KV cache holds so many `tokens` of finished requests, it reuses their room rather than
    /// take more memory. By default it first takes all that the plan allows.
    pub fn keeping(self, tokens: usize) -> Self {
        Self { batcher: self.batcher.keeping(tokens), ..self }
    }

    /// The same, for a job that sees each prompt once, and so needs to keep little.
    pub fn for_one_pass(self) -> Self {
        Self { batcher: self.batcher.for_one_pass(), ..self }
    }

    /// How many requests wait for another's end.
    pub fn waiting(&self) -> usize {
        self.batcher.len().saturating_sub(self.batcher.slots.len())
    }

    /// How many do not.
    pub fn running(&self) -> usize {
        self.batcher.len() - self.waiting()
    }

    pub(crate) fn submit_with(
        &mut self,
        request: Request,
        sampler: AnySampler<'s>,
    ) -> Result<RequestId, Error> {
        let plan = self.batcher.session.plan();
        let generation = Generation::new(request, plan, self.tokenizer, sampler)?;
        Ok(self.batcher.submit(generation))
    }
}
