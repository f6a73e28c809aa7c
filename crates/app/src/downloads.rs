//! Shows how downloads advance.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use hub::{Hub, Progress, Retry};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::console::{self, LINE_INTERVAL};

pub fn hub(quiet: bool) -> Hub {
    let hub = Hub::from_env().on_retry(|Retry { file, problem, wait, .. }| {
        console::warn(format_args!("downloading {file}: {problem}; trying again in {wait:.1?}"));
    });
    match (quiet, io::stderr().is_terminal()) {
        (true, _) => hub,
        (false, true) => hub.on_progress(remembering(show_bar)),
        (false, false) => hub.on_progress(remembering(show_line)),
    }
}

/// Gives `show` a state that lasts for one file.
fn remembering<S: Send>(show: fn(&mut Option<S>, Progress)) -> impl Fn(Progress) + Send + Sync {
    let state = Mutex::new(None);
    move |progress| {
        let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
        show(&mut state, progress);
        state.take_if(|_| progress.done == progress.total);
    }
}

fn show_bar(bar: &mut Option<ProgressBar>, progress: Progress) {
    let bar = bar.get_or_insert_with(|| {
        let template = "downloading {msg} {wide_bar} {bytes}/{total_bytes}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        ProgressBar::new(progress.total).with_style(style).with_message(progress.file.to_owned())
    });
    bar.set_position(progress.done);
}

fn show_line(last_shown: &mut Option<Instant>, Progress { file, done, total, .. }: Progress) {
    if done == total || last_shown.is_none_or(|time| time.elapsed() >= LINE_INTERVAL) {
        console::log(format_args!(
            "downloading {file}: {}% of {}\n",
            done * 100 / total,
            HumanBytes(total)
        ));
        *last_shown = Some(Instant::now());
    }
}
