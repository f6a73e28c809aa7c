//! Results go to standard output, and all else to standard error. Neither write can panic.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::launch::open_mpi;

/// Under `mpirun`, standard error is never a terminal, so progress comes as lines this far apart.
pub const LINE_INTERVAL: Duration = Duration::from_secs(2);

/// Whoever read the output has gone, which ends the job without being a failure.
#[derive(Debug)]
pub struct ClosedPipe;

impl Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for ClosedPipe {}

pub fn print(text: impl Display) -> Result<()> {
    ensure!(!open_mpi::has_lost_its_reader(), ClosedPipe);
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

/// One write, so that the lines of several ranks do not mix.
pub fn log(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

pub fn warn(text: impl Display) {
    log(format_args!("warning: {text}\n"));
}

/// The first of `count` paths.
pub fn some_paths(first: &Path, count: usize) -> String {
    let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    printable(&first.to_string_lossy()) + &more
}

/// A file's name or a label, with whatever would break a line or steer a terminal spelt out.
pub fn printable(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_debug().collect() } else { String::from(c) };
    text.chars().map(spell).collect()
}

/// Rows of equally many cells, with the columns lined up.
pub fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
