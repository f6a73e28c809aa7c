//! A request that generates text, from its body to its response or its stream.
//!
//! When a client leaves, hyper drops the future or the stream here, and with it the task's events. The
//! engine's thread sees that before its next step.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use api::{Answer, Endpoint, Frame, Refusal};
use axum::Json;
use axum::extract::Request;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, stream};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::driver::{Events, Task};
use crate::routes::{Failure, Shared};

/// It lists the request's fields that have no effect.
const IGNORED: &str = "x-convoy-ignored";
const LONGEST_HEADER: usize = 512;

struct Running {
    answer: Answer,
    events: Events,
    _places: OwnedSemaphorePermit,
}

pub(crate) async fn answer(
    shared: Arc<Shared>,
    endpoint: Endpoint,
    request: Request,
) -> Result<Response, Failure> {
    let arrival = Instant::now();
    let (job, mut places) =
        shared.read(request, move |service, body| service.accept(endpoint, body)).await?;
    places.merge(shared.take_places(1, job.requests.len() - 1)?);
    let (reply, accepted) = oneshot::channel();
    shared
        .tasks
        .send(Task { requests: job.requests, arrival, reply })
        .map_err(|_| has_stopped())?;
    let events = accepted.await.map_err(|_| has_stopped())?.map_err(Refusal::from)?;

    let ignored = job
        .ignored
        .join(", ")
        .bytes()
        .take(LONGEST_HEADER)
        .flat_map(u8::escape_ascii)
        .map(char::from)
        .collect::<String>();
    let ignored = (!ignored.is_empty()).then_some([(IGNORED, ignored)]);
    let mut running = Running { answer: job.answer, events, _places: places };
    if running.answer.is_streaming() {
        // Its comments keep a proxy from giving up during a long prefill.
        return Ok((ignored, Sse::new(running.into_stream()).keep_alive(KeepAlive::default()))
            .into_response());
    }
    while !running.answer.is_done() {
        running.next().await?;
    }
    let written = tokio::task::spawn_blocking(move || {
        (ignored, Json(running.answer.whole())).into_response()
    });
    Ok(written.await.map_err(|error| Refusal::new(500, error))?)
}

impl Running {
    async fn next(&mut self) -> Result<Vec<Frame>, Refusal> {
        let (choice, event) = self.events.recv().await.ok_or_else(has_stopped)?;
        self.answer.take(choice, event)
    }

    fn into_stream(mut self) -> impl Stream<Item = Result<Event, Infallible>> {
        let first = VecDeque::from(self.answer.begin());
        stream::unfold((first, Some(self)), async |(mut frames, mut running)| {
            while frames.is_empty() {
                let mut this = running.take().filter(|it| !it.answer.is_done())?;
                match this.next().await {
                    Ok(new) => (frames, running) = (new.into(), Some(this)),
                    Err(refusal) => frames.push_back(this.answer.fail(&refusal)),
                }
            }
            let Frame { event, data, .. } = frames.pop_front()?;
            Some((
                Ok(event.into_iter().fold(Event::default(), Event::event).data(data)),
                (frames, running),
            ))
        })
    }
}

fn has_stopped() -> Refusal {
    Refusal::new(503, "the model has stopped")
}
