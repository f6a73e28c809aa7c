//! What a step of so many rows takes, as fitted to those that have been timed.
//!
//! Few rows wait for the weights, and many for the arithmetic. Two numbers and a smooth maximum of them
//! cover every size, so one noisy step cannot rule a size out for good.

/// The higher, the sharper the bend from the one bound to the other.
const BEND: i32 = 3;
/// The share of an error that each step corrects.
const LEARNING: f64 = 0.15;
/// A step counts as off by no more than this factor, as one may have been interrupted.
const OUTLIER: f64 = 2.0;
/// A first guess at where the bend is.
const USUAL_FREE_ROWS: f64 = 3.0;

/// In seconds. Until a step has been timed, all are free.
#[derive(Default)]
pub(super) struct StepTimes {
    reading: f64,
    row: f64,
}

impl StepTimes {
    pub fn of(&self, rows: usize) -> f64 {
        (self.reading.powi(BEND) + (self.row * rows as f64).powi(BEND)).powf(1.0 / f64::from(BEND))
    }

    pub fn record(&mut self, rows: usize, seconds: f64) {
        let expected = self.of(rows);
        if expected == 0.0 {
            self.row = seconds / USUAL_FREE_ROWS.max(rows as f64);
            self.reading = USUAL_FREE_ROWS * self.row;
            return;
        }
        let error = (seconds / expected).clamp(1.0 / OUTLIER, OUTLIER);
        let blame = (self.reading / expected).powi(BEND);
        self.reading *= error.powf(LEARNING * blame);
        self.row *= error.powf(LEARNING * (1.0 - blame));
    }
}

#[cfg(test)]
mod tests {
    use super::StepTimes;

    #[test]
    fn both_bounds_are_found_despite_an_interruption() {
        let (real, mut fitted) = (StepTimes { reading: 0.03, row: 0.002 }, StepTimes::default());
        for (at, rows) in [40, 1, 2, 12].into_iter().cycle().take(200).enumerate() {
            fitted.record(rows, real.of(rows) * if at == 150 { 100.0 } else { 1.0 });
        }
        assert!(
            [1, 5, 20, 96].iter().all(|&rows| (fitted.of(rows) / real.of(rows) - 1.0).abs() < 0.03)
        );
    }
}
