//! Lets one process of many download a file, on any file system.
//!
//! `flock` is local to a host, or absent, on many cluster file systems. Creating a file that does not
//! exist is atomic on all of them. Its holder keeps changing it, so that others can tell when it has
//! died without comparing clocks. A claim only saves work: two holders would harm nothing.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_millis(500);
const DEAD_AFTER: Duration = Duration::from_secs(6);

/// Waits for the claim at `path`, and holds it during `work`.
pub(crate) fn holding<T>(path: &Path, work: impl FnOnce() -> T) -> io::Result<T> {
    take(path)?;
    let outcome = thread::scope(|scope| {
        let (_is_working, has_ended) = mpsc::channel::<()>();
        thread::Builder::new().spawn_scoped(scope, move || {
            for beat in 0_u64.. {
                // Closing the file is what shows the change to NFS's other clients.
                let _ = fs::write(path, beat.to_string());
                if has_ended.recv_timeout(HEARTBEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        })?;
        Ok(work())
    });
    let _ = fs::remove_file(path);
    outcome
}

fn take(path: &Path) -> io::Result<()> {
    let (mut last_beat, mut since) = (None, Instant::now());
    loop {
        match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => thread::sleep(POLL),
            outcome => return outcome.map(drop),
        }
        let beat = fs::read(path).ok();
        if beat != last_beat {
            (last_beat, since) = (beat, Instant::now());
        } else if since.elapsed() > DEAD_AFTER {
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => since = Instant::now(),
            }
        }
    }
}
