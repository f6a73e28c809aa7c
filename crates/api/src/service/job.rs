//! An accepted request, and the shortest way to its answer.

use llm::{Engine, Request, Session};

use crate::{Answer, Frame, Refusal, Service};

/// An accepted request.
#[non_exhaustive]
pub struct Job {
    /// One for each choice of each prompt.
    pub requests: Vec<Request>,
    /// It takes their events.
    pub answer: Answer,
    /// The request's fields that have no effect.
    pub ignored: Vec<String>,
}

impl Job {
    /// Runs it alone. An error of `on_frame` ends that.
    pub fn run<E: From<Refusal> + From<llm::Error>>(
        self,
        session: &mut Session,
        service: &Service,
        mut on_frame: impl FnMut(Frame) -> Result<(), E>,
    ) -> Result<Answer, E> {
        let (mut engine, mut answer) = (Engine::new(session, service.tokenizer()), self.answer);
        let ids = engine.submit_all(self.requests)?;
        answer.begin().into_iter().try_for_each(&mut on_frame)?;
        while !answer.is_done() {
            for (id, event) in engine.step()? {
                answer
                    .take(ids.partition_point(|&it| it < id), event)?
                    .into_iter()
                    .try_for_each(&mut on_frame)?;
            }
        }
        Ok(answer)
    }
}
