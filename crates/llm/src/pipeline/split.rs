//! Divides the layers between the ranks.

use crate::Error;

/// Layer counts that make the busiest rank as idle as it can be. Rank 0 also has the output layer,
/// which costs as much as `output_cost` others.
pub(super) fn by_cost(layers: usize, ranks: usize, output_cost: f64) -> Vec<usize> {
    let cost = |rank, count| count as f64 + if rank == 0 { output_cost } else { 0.0 };
    hand_out(vec![1; ranks], layers, cost)
}

/// Layer counts in proportion to `shares`. What rounding leaves goes to the largest remainders.
pub(super) fn by_shares(layers: usize, ranks: usize, shares: &[f64]) -> Result<Vec<usize>, Error> {
    let refuse = |problem: String| Err(Error::option("split", problem));
    let total: f64 = shares.iter().sum();
    if shares.len() != ranks {
        return refuse(format!(
            "{} shares do not fit {ranks} rank(s): give one for each",
            shares.len()
        ));
    } else if !(total.is_finite() && shares.iter().all(|&share| share > 0.0)) {
        return refuse("each share must be a positive number".into());
    }
    let exact = |rank: usize| shares[rank] / total * layers as f64;
    let rounded_down = (0..ranks).map(|rank| exact(rank) as usize).collect();
    let counts = hand_out(rounded_down, layers, |rank, count| count as f64 - exact(rank));
    match counts.iter().position(|&count| count == 0) {
        Some(rank) => refuse(format!("rank {rank} would get none of the {layers} layers")),
        None => Ok(counts),
    }
}

/// Gives each remaining layer to the rank with the least `load`. A tie goes to the later rank: the
/// very last layer has little to do on a prompt.
fn hand_out(
    mut counts: Vec<usize>,
    layers: usize,
    load: impl Fn(usize, usize) -> f64,
) -> Vec<usize> {
    for _ in counts.iter().sum()..layers {
        let loads = counts.iter().enumerate().map(|(rank, &count)| (rank, load(rank, count)));
        if let Some((rank, _)) = loads.rev().min_by(|a, b| a.1.total_cmp(&b.1)) {
            counts[rank] += 1;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::{by_cost, by_shares};

    #[test]
    fn the_output_layer_is_counted() {
        assert_eq!(by_cost(32, 1, 4.8), [32]);
        assert_eq!(by_cost(32, 2, 4.8), [14, 18]);
        assert_eq!(by_cost(30, 5, 7.9), [1, 7, 7, 7, 8]);
        assert_eq!(by_cost(3, 3, 100.0), [1, 1, 1]);
    }

    #[test]
    fn shares_are_proportions() {
        assert_eq!(by_shares(32, 3, &[2.0, 1.0, 1.0]).unwrap(), [16, 8, 8]);
        assert_eq!(by_shares(30, 3, &[2.0, 1.0, 1.0]).unwrap(), [15, 7, 8]);
        for first in 1..49 {
            let shares = [first as f64, (49 - first) as f64];
            assert_eq!(by_shares(49, 2, &shares).unwrap(), [first, 49 - first]);
        }
    }

    #[test]
    fn shares_that_do_not_fit_are_refused() {
        let unfit: [&[f64]; 5] =
            [&[1.0], &[1.0, 0.0], &[1.0, f64::NAN], &[1.0, f64::INFINITY], &[100.0, 1.0]];
        assert!(unfit.iter().all(|shares| by_shares(4, 2, shares).is_err()));
    }
}
