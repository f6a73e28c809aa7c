//! The threads that read, compute and write, while a rank's own thread keeps the messages moving.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::Duration;

use comm::Request;

use crate::Error;

/// MPI moves a message only while it is polled, and has no way to wake a thread.
const POLL_WHILE_MOVING: Duration = Duration::from_micros(100);
const POLL_WHILE_IDLE: Duration = Duration::from_millis(1);

/// A panic is passed on, because the rank would otherwise wait for ever.
type Outcome<Event> = thread::Result<Result<Event, Error>>;

/// Threads that all report to one place. Each ends when its sender is dropped.
pub(crate) struct Stages<'scope, 'env, Event> {
    scope: &'scope Scope<'scope, 'env>,
    report: Sender<Outcome<Event>>,
    events: Receiver<Outcome<Event>>,
}

impl<'scope, 'env, Event: Send + 'scope> Stages<'scope, 'env, Event> {
    pub fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        let (report, events) = mpsc::channel();
        Self { scope, report, events }
    }

    /// Starts a thread that does `work` on all that is sent to it, until that fails.
    pub fn start<Task: Send + 'scope>(
        &self,
        mut work: impl FnMut(Task) -> Result<Event, Error> + Send + 'scope,
    ) -> Result<Stage<Task>, Error> {
        let ((sender, tasks), report) = (mpsc::channel(), self.report.clone());
        let serve = move || {
            for task in tasks {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(task)));
                let has_failed = !matches!(outcome, Ok(Ok(_)));
                if report.send(outcome).is_err() || has_failed {
                    break;
                }
            }
        };
        thread::Builder::new().spawn_scoped(self.scope, serve).map_err(Error::Thread)?;
        Ok(Stage(sender))
    }

    /// Waits for an event, but only until the next poll is due.
    pub fn next(&self, messages_are_moving: bool) -> Result<Option<Event>, Error> {
        let pause = if messages_are_moving { POLL_WHILE_MOVING } else { POLL_WHILE_IDLE };
        let outcome = self.events.recv_timeout(pause).ok();
        outcome.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).transpose()
    }
}

pub(crate) struct Stage<Task>(Sender<Task>);

impl<Task> Stage<Task> {
    pub fn give(&self, task: Task) {
        // A stage that has ended has left its error among the events.
        let _ = self.0.send(task);
    }
}

/// Takes the requests that are done out of `pending`, and passes on their labels and buffers.
pub(crate) fn reap<Label>(
    pending: &mut Vec<(Label, Request<f32>)>,
    mut done: impl FnMut(Label, Vec<f32>),
) -> Result<(), Error> {
    for index in (0..pending.len()).rev() {
        if pending[index].1.test()? {
            let (label, request) = pending.swap_remove(index);
            done(label, request.wait()?.1);
        }
    }
    Ok(())
}
