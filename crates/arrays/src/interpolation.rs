//! Resizing an axis, as a product with weights.

use crate::error::{Result, require};
use crate::{Trace, Value};

/// Of one axis's weights, which are a whole matrix.
const MOST_WEIGHTS: usize = 1 << 24;

/// How neighbours are weighed. By default linearly, with the edge's value going on outside.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// The coefficient of Keys's cubic, which PyTorch has as -0.75.
    pub cubic: Option<f64>,
    /// Whether it widens where an axis shrinks.
    pub antialiases: bool,
    /// Whether places outside get no weight.
    pub excludes_outside: bool,
}

impl Filter {
    fn at(&self, distance: f64) -> f64 {
        match self.cubic {
            None => (1.0 - distance).max(0.0),
            Some(a) if distance <= 1.0 => {
                ((a + 2.0) * distance - (a + 3.0)) * distance.powi(2) + 1.0
            }
            Some(a) if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0).powi(2),
            Some(_) => 0.0,
        }
    }

    /// For each of so many entries.
    fn weights(&self, len: usize, scale: f64, source: f64) -> Vec<f32> {
        let density = if self.antialiases { scale.clamp(0.5 / len as f64, 1.0) } else { 1.0 };
        let (mut weights, reach) = (vec![0.0; len], 2.0 / density);
        for place in (source - reach).ceil() as i64..=(source + reach).floor() as i64 {
            let nearest = place.clamp(0, len as i64 - 1);
            if nearest == place || !self.excludes_outside {
                weights[nearest as usize] += self.at((place as f64 - source).abs() * density);
            }
        }
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| (weight / total) as f32).collect()
    }
}

impl Trace {
    /// Gives an `axis` an entry for each of the `sources`, which are places among its own, and about
    /// `1 / scale` apart.
    pub fn interpolate(
        &mut self,
        x: &Value,
        axis: usize,
        (sources, scale): (impl ExactSizeIterator<Item = f64>, f64),
        filter: Filter,
    ) -> Result<Value> {
        let (from, to, last) = (x.shape()[x.axis(axis as i64)?], sources.len(), x.rank() - 1);
        require!(
            from > 0 && from.saturating_mul(to) <= MOST_WEIGHTS,
            "an axis of {from} cannot become {to} long"
        );
        let weights = self.floats(
            &[to, from],
            sources.flat_map(|it| filter.weights(from, scale, it)).collect(),
        )?;
        self.matmul(&x.swapped(axis, last)?, &weights.swapped(0, 1)?)?.swapped(axis, last)
    }
}
