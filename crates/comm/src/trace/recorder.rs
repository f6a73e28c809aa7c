//! One rank's record of its threads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use crate::Rank;

/// Bounds a rank's memory to 8 MB, and its part of the file to what a browser opens.
const MOST_RECORDS: usize = 250_000;
/// Waits that are fewer nanoseconds apart are one wait, with a poll in between.
const POLL_NANOSECONDS: i64 = 30_000;

/// What a thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// The job's own work.
    Computing,
    /// Reading or decoding input.
    Reading,
    /// Writing results.
    Writing,
    /// Waiting for a message of its own to leave.
    Sending,
    /// Waiting for another rank, another thread or the user.
    Waiting,
}

/// An [`Activity`], or one of the records that are none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Kind(u16);

impl Kind {
    /// From a send's start until it is seen to have ended. Messages may overlap.
    pub(super) const MESSAGE: Self = Self(u16::MAX);
    /// The last record: from its start on, nothing is known.
    pub(super) const END: Self = Self(u16::MAX - 1);

    pub(super) const fn of(activity: Activity) -> Self {
        Self(activity as u16)
    }

    pub(super) fn name(self) -> &'static str {
        ["computing", "reading", "writing", "sending", "waiting"][usize::from(self.0)]
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    /// In nanoseconds since the rank began to record.
    pub start: i64,
    pub end: i64,
    /// Of a message.
    pub bytes: u64,
    pub receiver: u32,
    /// 0 is the rank's own.
    pub thread: u16,
    pub kind: Kind,
}

/// Adds to a rank's timeline, from any thread. Unless a trace has been started, it does nothing.
#[derive(Clone, Debug, Default)]
pub struct Tracer(Option<Arc<Recorder>>);

#[derive(Debug)]
struct Recorder {
    origin: Instant,
    log: Mutex<Log>,
}

#[derive(Debug)]
struct Log {
    records: Vec<Record>,
    /// Each with the index of its latest activity.
    threads: Vec<(ThreadId, Option<usize>)>,
}

/// A stretch of the timeline, which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the span ends when it is dropped"]
pub struct Span(Option<(Arc<Recorder>, Record)>);

impl Tracer {
    pub(super) fn recording() -> Self {
        let log = Log { records: Vec::new(), threads: vec![(thread::current().id(), None)] };
        Self(Some(Arc::new(Recorder { origin: Instant::now(), log: Mutex::new(log) })))
    }

    /// Begins an `activity` of the calling thread. A thread's spans should not nest.
    #[inline]
    pub fn span(&self, activity: Activity) -> Span {
        self.begin(Record { kind: Kind::of(activity), ..Record::zeroed() })
    }

    #[inline]
    pub(crate) fn message(&self, to: Rank, bytes: usize) -> Span {
        let (bytes, receiver) = (bytes as u64, to.0 as u32);
        self.begin(Record { kind: Kind::MESSAGE, bytes, receiver, ..Record::zeroed() })
    }

    #[inline]
    fn begin(&self, record: Record) -> Span {
        let begin = |recorder: &Arc<Recorder>| {
            (Arc::clone(recorder), Record { start: recorder.now(), ..record })
        };
        Span(self.0.as_ref().map(begin))
    }

    pub(super) fn now(&self) -> i64 {
        self.0.as_ref().map_or(0, |recorder| recorder.now())
    }

    /// In the order in which they began, for each thread's activities.
    pub(super) fn take_records(&self) -> Vec<Record> {
        let Some(recorder) = &self.0 else { return Vec::new() };
        let mut log = recorder.lock();
        log.threads.clear();
        let mut records = std::mem::take(&mut log.records);
        let end = recorder.now();
        let start = records.get(MOST_RECORDS - 1).map_or(end, |last| last.end);
        records.push(Record { start, end, kind: Kind::END, ..Record::zeroed() });
        records
    }
}

impl Recorder {
    fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn end(&self, record: Record) {
        let (end, id, mut log) = (self.now(), thread::current().id(), self.lock());
        let Log { records, threads } = &mut *log;
        if records.len() == MOST_RECORDS {
            return;
        }
        let thread = threads.iter().position(|(known, _)| *known == id).unwrap_or_else(|| {
            threads.push((id, None));
            threads.len() - 1
        });
        let latest = &mut threads[thread].1;
        if let Some(wait) = latest.map(|index| &mut records[index])
            && [wait.kind, record.kind] == [Kind::of(Activity::Waiting); 2]
            && record.start - wait.end < POLL_NANOSECONDS
        {
            wait.end = end;
            return;
        }
        if record.kind != Kind::MESSAGE {
            *latest = Some(records.len());
        }
        records.push(Record { end, thread: thread as u16, ..record });
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some((recorder, record)) = &self.0 {
            recorder.end(*record);
        }
    }
}
