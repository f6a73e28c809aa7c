//! Ends a job that has failed or was interrupted: with one message, and no draft left behind.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};

use crate::{console, output};

const FAILURE: u8 = 1;
/// `mpirun` kills all ranks as soon as one has died of its signal.
const TIME_FOR_RANK_0: Duration = Duration::from_millis(300);

static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

type Handler = Box<dyn FnMut(c_int) -> bool + Send>;
static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

/// From now on, a signal ends this process only if `handle` returns false for it.
pub fn on_signal(handle: impl FnMut(c_int) -> bool + Send + 'static) {
    *HANDLER.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(handle));
}

/// Returns the exit code.
pub fn report(failure: impl Display) -> u8 {
    say_last(format_args!("error: {failure}\n"));
    FAILURE
}

/// A launcher passes Ctrl-C on as SIGTERM, without a word of its own. SIGUSR1 is a scheduler's notice
/// that time is running out, and no reason to throw away what is left of it.
pub fn watch_for_signals(saves_on_sigusr1: bool) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let is_root = super::is_rank_0();
    let end = move |signal| {
        if signal == SIGUSR1 {
            if is_root && !saves_on_sigusr1 {
                console::warn(
                    "SIGUSR1 saves nothing without `w2v train --checkpoint`; the job goes on",
                );
            }
            return;
        }
        if HANDLER
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_mut()
            .is_some_and(|handle| handle(signal))
        {
            return;
        }
        if is_root {
            say_last(format_args!("stopped by {}\n", signal_name(signal).unwrap_or("a signal")));
        } else {
            thread::sleep(TIME_FOR_RANK_0);
        }
        // A shell tells by this that its script should stop too.
        let _ = emulate_default_handler(signal);
    };
    thread::Builder::new().spawn(move || signals.forever().for_each(end)).map(drop)
}

/// A panic is reported as its rank's failure. The usual report too would make two messages.
pub fn silence_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| ()));
    }
}

pub fn say_last(text: impl Display) {
    output::remove_drafts();
    if !HAS_REPORTED.swap(true, Relaxed) {
        console::log(text);
    }
}
