//! Chrome's JSON trace format, which Perfetto opens. A rank is a process in it.

use std::fmt::{self, Arguments, Display};
use std::io::{self, BufWriter, Write};

use super::recorder::{Kind, Record};
use super::{Activity, Trace};

impl Trace {
    /// Writes the timeline in Chrome's JSON trace format, which Perfetto opens.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        let mut events = Events { out: BufWriter::new(out), separator: "", rank: 0, offset: 0 };
        write!(events.out, r#"{{"traceEvents": ["#)?;
        // A rank may have begun before rank 0, and no time may be negative.
        let earliest = self.clock_offsets.iter().min().unwrap_or(&0);
        for (rank, (records, offset)) in self.records.iter().zip(&self.clock_offsets).enumerate() {
            (events.rank, events.offset) = (rank, offset - earliest);
            events.of_rank(records)?;
        }
        writeln!(events.out, "\n]}}")?;
        events.out.flush()
    }
}

struct Events<W: Write> {
    out: BufWriter<W>,
    separator: &'static str,
    rank: usize,
    offset: i64,
}

impl<W: Write> Events<W> {
    fn of_rank(&mut self, records: &[Record]) -> io::Result<()> {
        let rank = self.rank;
        self.name("process", 0, format_args!("rank {rank}"))?;
        self.name("thread", 0, "main")?;
        let (mut named_threads, mut explained_until) = (0, 0);
        for (index, &record @ Record { start, end, thread, kind, .. }) in records.iter().enumerate()
        {
            if kind == Kind::MESSAGE {
                self.message(index, record)?;
                continue;
            } else if thread == 0 {
                self.slice(0, Kind::of(Activity::Computing).name(), explained_until, start)?;
                explained_until = end;
            } else if thread > named_threads {
                self.name("thread", thread, kind.name())?;
                named_threads = thread;
            }
            let name = if kind == Kind::END { "not recorded" } else { kind.name() };
            self.slice(thread, name, start, end)?;
        }
        Ok(())
    }

    fn name(&mut self, of: &str, thread: u16, name: impl Display) -> io::Result<()> {
        self.event(
            thread,
            format_args!(r#""ph": "M", "name": "{of}_name", "args": {{"name": "{name}"}}"#),
        )
    }

    fn slice(&mut self, thread: u16, name: &str, start: i64, end: i64) -> io::Result<()> {
        if end <= start {
            return Ok(());
        }
        let (time, duration) = (Microseconds(start + self.offset), Microseconds(end - start));
        self.event(
            thread,
            format_args!(r#""ph": "X", "name": "{name}", "ts": {time}, "dur": {duration}"#),
        )
    }

    fn message(&mut self, index: usize, record: Record) -> io::Result<()> {
        let (Record { start, end, bytes, receiver, .. }, rank) = (record, self.rank);
        [('b', start), ('e', end)].into_iter().try_for_each(|(phase, time)| {
            let time = Microseconds(time + self.offset);
            let what = format_args!(r#""cat": "message", "name": "to rank {receiver}""#);
            let id = format_args!(r#""id2": {{"local": "{rank}.{index}"}}"#);
            let size = format_args!(r#""args": {{"bytes": {bytes}}}"#);
            self.event(0, format_args!(r#""ph": "{phase}", {what}, {id}, "ts": {time}, {size}"#))
        })
    }

    fn event(&mut self, thread: u16, fields: Arguments) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        // As on Linux, no id is 0, no two threads share one, and a process has its first thread's.
        let process = (self.rank + 1) * 1000;
        let thread = process + usize::from(thread);
        write!(self.out, "{separator}\n{{\"pid\": {process}, \"tid\": {thread}, {fields}}}")
    }
}

/// Holds nanoseconds.
struct Microseconds(i64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
