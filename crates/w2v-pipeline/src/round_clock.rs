//! How long a round lasts, where rounds end by time: so long that the learners together train as many
//! words as they would by batches.

use std::time::Instant;

#[derive(Default)]
pub(crate) struct RoundClock {
    seconds: Option<f64>,
    /// When the last round began, the words trained before it, and those that it was meant to train.
    last: Option<(Instant, u64, f64)>,
}

impl RoundClock {
    /// The seconds of a round that begins after so many `words`, and should train `wanted` more. The first has
    /// none: it is counted in batches, and timed.
    pub fn begin(&mut self, words: u64, wanted: f64) -> Option<f64> {
        if let Some((start, before, wanted)) = self.last.replace((Instant::now(), words, wanted)) {
            // Half the way, since a single round's figure is noisy.
            let factor = (wanted / (words - before).max(1) as f64).clamp(0.5, 2.0).sqrt();
            let seconds =
                self.seconds.map_or(start.elapsed().as_secs_f64(), |seconds| seconds * factor);
            self.seconds = Some(seconds.max(1e-6));
        }
        self.seconds
    }
}
