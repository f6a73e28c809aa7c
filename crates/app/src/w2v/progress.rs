//! Shows how training advances.

use std::io::{self, IsTerminal};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use w2v_pipeline::Progress;

use crate::console::{self, LINE_INTERVAL};

const BAR_STEPS: f64 = 1000.0;

pub enum Meter {
    Quiet,
    /// It appears with the first round.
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

    pub fn show(&mut self, progress: &Progress) {
        match self {
            Self::Bar(bar) => {
                let bar = bar.get_or_insert_with(new_bar);
                bar.set_position((progress.fraction_done * BAR_STEPS) as u64);
                bar.set_message(describe(progress));
            }
            Self::Lines(last) if last.is_none_or(|time| time.elapsed() >= LINE_INTERVAL) => {
                console::log(describe(progress) + "\n");
                *last = Some(Instant::now());
            }
            Self::Quiet | Self::Lines(_) => {}
        }
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
    ProgressBar::new(BAR_STEPS as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

fn describe(progress: &Progress) -> String {
    let Progress { fraction_done: done, words, seconds, loss, .. } = *progress;
    let mut text = format!("{:3.0}%, {}", done * 100.0, rate(words as f64 / seconds));
    if let Some(loss) = loss {
        text += &format!(", loss {loss:.3}");
    }
    if done > 0.0 {
        let left = (seconds * (1.0 - done) / done).ceil() as u64;
        text += &format!(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
    }
    text
}

pub fn rate(words_per_s: f64) -> String {
    match words_per_s {
        1e6.. => format!("{:.1} million words a second", words_per_s / 1e6),
        _ => format!("{words_per_s:.0} words a second"),
    }
}
