//! Shows how training advances.

use w2v_pipeline::Progress;

use crate::progress::Meter;

pub fn show(meter: &mut Meter, progress: &Progress) {
    let Progress { fraction_done, words, seconds, loss, .. } = *progress;
    let loss = loss.map_or(String::new(), |loss| format!(", loss {loss:.3}"));
    meter.show(fraction_done, seconds, || rate(words as f64 / seconds) + &loss);
}

pub fn rate(words_per_s: f64) -> String {
    match words_per_s {
        1e6.. => format!("{:.1} million words a second", words_per_s / 1e6),
        _ => format!("{words_per_s:.0} words a second"),
    }
}
