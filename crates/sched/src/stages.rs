//! Threads that each do one step of a pipeline, while the caller routes the work between them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::Duration;

/// A panic is passed on, because the caller would otherwise wait for ever.
type Outcome<Event, Failure> = thread::Result<Result<Event, Failure>>;

/// Threads that all report to one place. They leave the caller free for what is tied to its own
/// thread, such as passing messages.
#[derive(Debug)]
pub struct Stages<'scope, 'env, Event, Failure> {
    scope: &'scope Scope<'scope, 'env>,
    report: Sender<Outcome<Event, Failure>>,
    events: Receiver<Outcome<Event, Failure>>,
}

impl<'scope, 'env, Event, Failure> Stages<'scope, 'env, Event, Failure>
where
    Event: Send + 'scope,
    Failure: Send + 'scope,
{
    /// No thread yet.
    pub fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        let (report, events) = mpsc::channel();
        Self { scope, report, events }
    }

    /// Starts a thread that does `work` on all that it is given, in order, until that fails or the
    /// stage is dropped.
    pub fn start<Task: Send + 'scope>(
        &self,
        mut work: impl FnMut(Task) -> Result<Event, Failure> + Send + 'scope,
    ) -> io::Result<Stage<Task>> {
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
        thread::Builder::new().spawn_scoped(self.scope, serve)?;
        Ok(Stage(sender))
    }

    /// Waits `at_most` so long for what any stage made of a task. A stage's panic continues here.
    pub fn next(&self, at_most: Duration) -> Result<Option<Event>, Failure> {
        let outcome = self.events.recv_timeout(at_most).ok();
        outcome.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).transpose()
    }
}

/// One thread of [`Stages`].
#[derive(Debug)]
pub struct Stage<Task>(Sender<Task>);

impl<Task> Stage<Task> {
    /// Queues a task, and never waits.
    pub fn give(&self, task: Task) {
        // A stage that has ended has left its failure among the events.
        let _ = self.0.send(task);
    }
}
