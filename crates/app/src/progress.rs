//! Shows how a job advances.

use std::io::{self, IsTerminal};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::{self, LINE_INTERVAL};

/// A shorter job shows no progress.
pub const QUIET_SECONDS: f64 = 0.5;

const BAR_STEPS: f64 = 1000.0;

pub enum Meter {
    Quiet,
    /// It appears with the first report.
    Bar(Option<ProgressBar>),
    /// When the last was shown.
    Lines(Option<Instant>),
}

impl Meter {
    pub fn new(quiet: bool) -> Self {
        match (quiet, io::stderr().is_terminal()) {
            (true, _) => Self::Quiet,
            (false, true) => Self::Bar(None),
            (false, false) => Self::Lines(None),
        }
    }

    /// The share that is `done` took so many `seconds`.
    pub fn show(&mut self, done: f64, seconds: f64, details: impl FnOnce() -> String) {
        match self {
            Self::Bar(bar) => {
                let bar = bar.get_or_insert_with(new_bar);
                bar.set_position((done * BAR_STEPS) as u64);
                bar.set_message(describe(done, seconds, &details()));
            }
            Self::Lines(last) if last.is_none_or(|time| time.elapsed() >= LINE_INTERVAL) => {
                console::log(describe(done, seconds, &details()) + "\n");
                *last = Some(Instant::now());
            }
            Self::Quiet | Self::Lines(_) => {}
        }
    }

    /// Takes the bar off the screen while results are printed.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        match self {
            Self::Bar(Some(bar)) => bar.suspend(print),
            _ => print(),
        }
    }
}

/// Of a job whose ranks have had so many of what `noun` names.
pub fn summary(noun: &str, per_rank: &[usize], seconds: f64) -> String {
    let total: usize = per_rank.iter().sum();
    let mut text =
        format!("{total} {noun}(s) in {seconds:.2} s, {:.1} a second", total as f64 / seconds);
    if per_rank.len() > 1 {
        let counts = Vec::from_iter(per_rank.iter().map(usize::to_string));
        text += &format!("; {} on the ranks", counts.join(", "));
    }
    text
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
    ProgressBar::new(BAR_STEPS as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

fn describe(done: f64, seconds: f64, details: &str) -> String {
    let mut text = format!("{:3.0}%, {details}", done * 100.0);
    if done > 0.0 {
        let left = (seconds * (1.0 - done) / done).ceil() as u64;
        text += &format!(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
    }
    text
}
