//! Keeps a rank's messages moving, while other threads read, compute and write.

use std::time::Duration;

use comm::{Activity, Comm, Request};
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
