//! Keeps a rank's messages moving, while other threads read, compute and write.

use std::time::Duration;

use comm::Request;

use crate::Error;

/// MPI moves a message only while it is polled, and has no way to wake a thread.
const POLL_WHILE_MOVING: Duration = Duration::from_micros(100);
const POLL_WHILE_IDLE: Duration = Duration::from_millis(1);

/// How long a rank may wait for its threads, before the next poll is due.
pub(crate) fn pause(messages_are_moving: bool) -> Duration {
    if messages_are_moving { POLL_WHILE_MOVING } else { POLL_WHILE_IDLE }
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
