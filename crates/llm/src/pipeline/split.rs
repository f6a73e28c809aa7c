//! Divides the layers between the ranks.

use crate::Error;

/// A rank's means.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    /// Ranks with the same number share their memory.
    pub host: usize,
    pub memory: u64,
    pub speed: f64,
}

/// What a model asks of the ranks, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub layers: usize,
    /// The mean of the weights, and the cache.
    pub layer: u64,
    /// The embedding and the output layer with its logits, which rank 0 has.
    pub ends: u64,
    /// On each rank.
    pub activations: u64,
    /// The output layer takes as long as this many others.
    pub output_cost: f64,
}

impl Demand {
    /// Layer counts that fit the memory, and make the slowest rank as quick as it can be.
    pub fn place(self, offers: &[Offer]) -> Option<Vec<usize>> {
        let mut counts = vec![1; offers.len()];
        for _ in offers.len()..self.layers {
            let spare = self.spare(offers, &counts)?;
            let with_room =
                (0..offers.len()).filter(|&rank| spare[offers[rank].host] >= self.layer);
            let rank = least(with_room, |rank| {
                let output = if rank == 0 { self.output_cost } else { 0.0 };
                (counts[rank] as f64 + 1.0 + output) / offers[rank].speed
            })?;
            counts[rank] += 1;
        }
        self.fits(offers, &counts).then_some(counts)
    }

    pub fn fits(self, offers: &[Offer], counts: &[usize]) -> bool {
        self.spare(offers, counts).is_some()
    }

    pub fn total(self) -> u64 {
        self.layer.saturating_mul(self.layers as u64).saturating_add(self.ends)
    }

    /// How many ranks it takes, if each has this `memory` to itself.
    pub fn ranks_needed(self, memory: u64) -> Option<usize> {
        let on_first =
            Some(memory.checked_sub(self.ends)? / self.layer).filter(|&count| count > 0)?;
        Some(
            1 + (self.layers as u64).saturating_sub(on_first).div_ceil(memory / self.layer)
                as usize,
        )
    }

    /// By host, unless one has too little.
    fn spare(self, offers: &[Offer], counts: &[usize]) -> Option<Vec<u64>> {
        let mut spare = Vec::from_iter(offers.iter().map(|offer| offer.memory));
        for (rank, (offer, &count)) in offers.iter().zip(counts).enumerate() {
            let ends = if rank == 0 { self.ends } else { 0 };
            spare[offer.host] = spare[offer.host]
                .checked_sub(self.layer.checked_mul(count as u64)?)?
                .checked_sub(ends.saturating_add(self.activations))?;
        }
        Some(spare)
    }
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
    let mut counts = Vec::from_iter((0..ranks).map(|rank| exact(rank) as usize));
    for _ in counts.iter().sum()..layers {
        let rank = least(0..ranks, |rank| counts[rank] as f64 - exact(rank)).unwrap_or(0);
        counts[rank] += 1;
    }
    match counts.iter().position(|&count| count == 0) {
        Some(rank) => refuse(format!("rank {rank} would get none of the {layers} layers")),
        None => Ok(counts),
    }
}

/// A tie goes to the later rank: the very last layer has little to do on a prompt.
fn least(
    ranks: impl DoubleEndedIterator<Item = usize>,
    load: impl Fn(usize) -> f64,
) -> Option<usize> {
    ranks.rev().min_by(|&a, &b| load(a).total_cmp(&load(b)))
}

#[cfg(test)]
mod tests {
    use super::{Demand, Offer, by_shares};

    const DEMAND: Demand =
        Demand { layers: 32, layer: 10, ends: 50, activations: 0, output_cost: 4.8 };

    /// Each rank's host, memory and speed.
    fn place(offers: &[(usize, u64, f64)]) -> Option<Vec<usize>> {
        DEMAND.place(&Vec::from_iter(offers.iter().map(|&(host, memory, speed)| Offer {
            host,
            memory,
            speed,
        })))
    }

    #[test]
    fn the_output_layer_and_the_speeds_are_counted() {
        assert_eq!(place(&[(0, 999, 1.0)]).unwrap(), [32]);
        assert_eq!(place(&[(0, 999, 1.0); 2]).unwrap(), [14, 18]);
        assert_eq!(place(&[(0, 999, 1.0); 9]).unwrap(), [1, 3, 4, 4, 4, 4, 4, 4, 4]);
        assert_eq!(place(&[(0, 999, 3.0), (1, 999, 1.0)]).unwrap(), [23, 9]);
    }

    #[test]
    fn memory_goes_before_speed() {
        assert_eq!(place(&[(0, 999, 1.0), (1, 59, 9.0)]).unwrap(), [27, 5]);
        assert_eq!(place(&[(0, 370, 1.0); 2]).unwrap(), [14, 18]);
        assert_eq!(place(&[(0, 369, 1.0); 2]), None);
        assert_eq!(place(&[(0, 59, 1.0), (1, 999, 1.0)]), None);
    }

    #[test]
    fn the_ranks_that_are_asked_for_suffice_and_no_fewer() {
        for memory in 60..400 {
            let offers = |ranks| Vec::from_iter((0..ranks).map(|host| (host, memory, 1.0)));
            let needed = DEMAND.ranks_needed(memory).unwrap();
            assert!(place(&offers(needed)).is_some() && place(&offers(needed - 1)).is_none());
        }
        assert_eq!(DEMAND.ranks_needed(59), None);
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
