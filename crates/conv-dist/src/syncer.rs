//! Syncs an output while it is written, or a drive's own cache would be emptied only at the end.

use std::fs::File;
use std::io;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Syncer {
    /// Dropping it asks for the last sync.
    writing: Sender<()>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Syncer {
    pub fn start(file: File) -> io::Result<Self> {
        let (writing, written) = mpsc::channel();
        let sync = move || loop {
            let is_last = written.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
            match file.sync_data() {
                Ok(()) if !is_last => {}
                outcome => return outcome,
            }
        };
        Ok(Self { writing, thread: Some(thread::Builder::new().spawn(sync)?) })
    }

    /// Fails if a sync has. On a network's disk, that is the first that a writer hears of a full one.
    pub fn check(&mut self) -> io::Result<()> {
        self.thread.take_if(|thread| thread.is_finished()).map_or(Ok(()), outcome)
    }

    /// Returns once all that was written is on the disk.
    pub fn finish(self) -> io::Result<()> {
        drop(self.writing);
        self.thread.map_or(Ok(()), outcome)
    }
}

fn outcome(thread: JoinHandle<io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
