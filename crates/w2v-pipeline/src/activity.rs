//! What the ranks of the chains tell rank 0 about themselves. Learners do so in their reports.

use std::time::{Duration, Instant};

use comm::{Comm, Rank, Request, Source};

use crate::Error;
use crate::protocol::{ACTIVITY, Activity};

const INTERVAL: Duration = Duration::from_millis(500);

/// A stage's end. It never waits for rank 0 until the stage is done.
pub(crate) struct Reporter<'c> {
    comm: &'c Comm,
    waited_before: Duration,
    words: u64,
    last_sent: Instant,
    sending: Option<Request<'c, Activity>>,
}

impl<'c> Reporter<'c> {
    pub fn new(comm: &'c Comm) -> Self {
        Self {
            comm,
            waited_before: comm.time_waited(),
            words: 0,
            last_sent: Instant::now(),
            sending: None,
        }
    }

    pub fn count(&mut self, words: u64) -> Result<(), Error> {
        self.words += words;
        if self.last_sent.elapsed() >= INTERVAL
            && self.sending.as_mut().map_or(Ok(true), Request::test)?
        {
            self.send(false)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.send(true)?;
        self.wait()
    }

    fn send(&mut self, is_last: bool) -> Result<(), Error> {
        self.wait()?;
        let waited = (self.comm.time_waited() - self.waited_before).as_secs_f64();
        let activity = Activity { words: self.words, waited, is_last: is_last.into() };
        self.sending = Some(self.comm.start_send(Rank::ROOT, ACTIVITY, vec![activity])?);
        self.last_sent = Instant::now();
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Error> {
        Ok(self.sending.take().map(Request::wait).transpose().map(drop)?)
    }
}

/// On rank 0: takes what has come. `latest` has a place for each rank.
pub(crate) fn collect(comm: &Comm, latest: &mut [Activity]) -> Result<(), Error> {
    while let Some(envelope) = comm.try_probe(Source::Any, ACTIVITY)? {
        latest[envelope.source.0] = comm.receive_one(envelope.source, ACTIVITY)?.1;
    }
    Ok(())
}

/// Likewise, until these `stages` are done.
pub(crate) fn collect_last(
    comm: &Comm,
    stages: impl Iterator<Item = Rank>,
    latest: &mut [Activity],
) -> Result<(), Error> {
    for stage in stages {
        while latest[stage.0].is_last == 0 {
            latest[stage.0] = comm.receive_one(stage, ACTIVITY)?.1;
        }
    }
    Ok(())
}
