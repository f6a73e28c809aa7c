//! Keeps a rank's messages moving, while other threads read, compute and write.

use std::time::Duration;

use comm::{Activity, Comm};
use sched::Stages;

use crate::Error;

/// MPI moves a message only while it is polled, and has no way to wake a thread.
const POLL_WHILE_MOVING: Duration = Duration::from_micros(100);
const POLL_WHILE_IDLE: Duration = Duration::from_millis(1);

/// Waits for a rank's threads, until the next poll is due.
pub(crate) fn next_event<'scope, Event: Send + 'scope>(
    comm: &Comm,
    stages: &Stages<'scope, '_, Event, Error>,
    messages_are_moving: bool,
) -> Result<Option<Event>, Error> {
    let _span = comm.tracer().span(Activity::Waiting);
    stages.next(if messages_are_moving { POLL_WHILE_MOVING } else { POLL_WHILE_IDLE })
}
