//! The engine's thread: takes tasks, steps, and passes the events back. It never waits for a client.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use llm::{Engine, Event, Request, RequestId};
use tokio::sync::{mpsc, oneshot};

use crate::metrics::Metrics;

/// An event, and the number of the task's request that it is of.
pub(crate) type Events = mpsc::UnboundedReceiver<(usize, Event)>;

pub(crate) struct Task {
    pub requests: Vec<Request>,
    pub arrival: Instant,
    /// Dropping the events cancels the requests.
    pub reply: oneshot::Sender<Result<Events, llm::Error>>,
}

struct Client {
    choice: usize,
    /// Until its first token.
    arrival: Option<Instant>,
    events: mpsc::UnboundedSender<(usize, Event)>,
}

/// Until no more tasks can come.
pub(crate) fn run(
    mut engine: Engine,
    tasks: &Receiver<Task>,
    metrics: &Metrics,
) -> Result<(), llm::Error> {
    let mut clients = BTreeMap::new();
    loop {
        metrics.update(|it| (it.running, it.waiting) = (engine.running(), engine.waiting()));
        if engine.is_idle() {
            let Ok(task) = tasks.recv() else { return Ok(()) };
            submit(task, &mut engine, &mut clients);
        }
        tasks.try_iter().for_each(|task| submit(task, &mut engine, &mut clients));
        for (id, _) in clients.extract_if(.., |_, client| client.events.is_closed()) {
            engine.cancel(id);
            metrics.update(|it| it.cancelled += 1);
        }
        for (id, event) in engine.step()? {
            let client = clients.get_mut(&id).expect("a request has its client to the end");
            let is_last = matches!(event, Event::Finished(_));
            metrics.update(|it| it.note(&event, client.arrival.take()));
            // A token alone is no news for a client, and waking its thread takes time.
            if !matches!(event, Event::Token(_)) {
                let _ = client.events.send((client.choice, event));
            }
            if is_last {
                clients.remove(&id);
            }
        }
    }
}

fn submit(task: Task, engine: &mut Engine, clients: &mut BTreeMap<RequestId, Client>) {
    let (sender, events) = mpsc::unbounded_channel();
    let outcome = engine.submit_all(task.requests).map(|ids| {
        let client =
            |choice| Client { choice, arrival: Some(task.arrival), events: sender.clone() };
        clients.extend(ids.into_iter().zip((0..).map(client)));
        events
    });
    let _ = task.reply.send(outcome);
}
