//! Which failures are tried again, and after how long.

use std::time::Duration;

use crate::Error;

/// The waits double, and add up to 16 s.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const MOST_RETRIES: u32 = 6;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// It doubles with each stall, because a mirror may fetch a whole file before it sends any.
const FIRST_SILENCE: Duration = Duration::from_secs(25);
const MOST_STALLS: u32 = 3;
/// Each of these has cost a whole download.
const MOST_DAMAGED: u32 = 2;

/// A request that has failed, and will be tried again.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Retry<'a> {
    /// The file's name in the model.
    pub file: &'a str,
    /// What went wrong.
    pub problem: &'a str,
    /// The time until the next try.
    pub wait: Duration,
}

pub(crate) enum Setback {
    /// With the wait that the server has asked for, if any.
    Passing(String, Option<Duration>),
    Stalled,
    Damaged,
    /// As on a host with no network.
    Unreachable(String),
    Lasting(String),
    Local(Error),
}

/// Counts the setbacks since the last progress.
#[derive(Default)]
pub(crate) struct Patience {
    retries: u32,
    stalls: u32,
    damaged: u32,
    /// A server that has answered may come back. One that never has should fail the job at once.
    pub has_had_contact: bool,
}

impl Patience {
    /// How long a connection may stay silent.
    pub fn silence(&self) -> Duration {
        FIRST_SILENCE * (1 << self.stalls)
    }

    pub fn note_progress(&mut self) {
        (self.retries, self.stalls) = (0, 0);
    }

    /// The problem, and the wait before the next try unless it is time to give up.
    pub fn weigh(&mut self, setback: Setback) -> Result<(String, Option<Duration>), Error> {
        let backoff = FIRST_WAIT * (1 << self.retries);
        let (problem, wait) = match setback {
            Setback::Local(error) => return Err(error),
            Setback::Lasting(problem) => (problem, None),
            Setback::Unreachable(problem) => (problem, self.has_had_contact.then_some(backoff)),
            Setback::Passing(problem, Some(asked)) if asked > LONGEST_RETRY_AFTER => {
                (format!("{problem}, and the server asks to wait {} s", asked.as_secs()), None)
            }
            Setback::Passing(problem, asked) => (problem, asked.or(Some(backoff))),
            Setback::Stalled => {
                let problem = format!("it has stalled for {} s", self.silence().as_secs());
                self.stalls += 1;
                (problem, (self.stalls <= MOST_STALLS).then_some(backoff))
            }
            Setback::Damaged => {
                self.damaged += 1;
                let problem = "the file arrived damaged, or a proxy has sent something else";
                (problem.into(), (self.damaged <= MOST_DAMAGED).then_some(backoff))
            }
        };
        self.retries += 1;
        Ok((problem, wait.filter(|_| self.retries <= MOST_RETRIES)))
    }
}

/// `Retry-After` is a number of seconds, or a date.
pub(crate) fn parse_retry_after(value: &str) -> Option<Duration> {
    value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}
