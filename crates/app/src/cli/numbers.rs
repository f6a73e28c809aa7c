//! Parsers that say which numbers a flag takes.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub fn whole<T: FromStr, const MOST: u64>(text: &str) -> Result<T, String> {
    let fits = text.parse().is_ok_and(|number: u64| (1..=MOST).contains(&number));
    text.parse().ok().filter(|_| fits).ok_or_else(|| match MOST {
        u64::MAX => "expected a whole number from 1 up".to_owned(),
        _ => format!("expected a whole number from 1 to {MOST}"),
    })
}

pub fn positive<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, &'static str> {
    within(text, f64::MIN_POSITIVE..=f64::MAX).ok_or("expected a positive number")
}

pub fn not_negative<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, &'static str> {
    within(text, 0.0..=f64::MAX).ok_or("expected 0 or more")
}

pub fn fraction<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, &'static str> {
    within(text, 0.0..=1.0).ok_or("expected 0 to 1")
}

/// With less than a second, a busy host would pass for a dead one.
pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    within(text, 1.0..=1e9).map(Duration::from_secs_f64).ok_or("expected 1 or more seconds")
}

/// In powers of 1000, as the sizes that are printed.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_uppercase();
    let text = text.trim_end_matches('B');
    let unit = ['K', 'M', 'G', 'T'].into_iter().zip(1..).find_map(|(letter, power)| {
        Some(within::<f64>(text.strip_suffix(letter)?, 0.0..=1e9)? * 1000_f64.powi(power))
    });
    unit.map(|bytes| bytes as u64).ok_or("expected a size with its unit, such as 500M or 12G")
}

fn within<T: FromStr + Copy + Into<f64>>(text: &str, range: RangeInclusive<f64>) -> Option<T> {
    text.trim().parse().ok().filter(|&number: &T| range.contains(&number.into()))
}
