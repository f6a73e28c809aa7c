//! Draws words in proportion to their counts to the power of ¾, to within 2%.
//!
//! Training sweeps the caches, so a table with an entry for each word would miss on most draws.
//! Words of about one weight form a class instead, and any vocabulary has only some hundreds of
//! those. Walker's alias method picks a class, and its words are equally likely.

use std::hint::select_unpredictable;

/// The lightest word of a class weighs at least this much of the heaviest.
const CLASS_SPREAD: f64 = 0.981;

/// More would add to the noise of the steps, and save little more.
const MOST_SHARES: usize = 16;
/// The lightest share weighs at least this much of the heaviest.
const SHARE_SPREAD: f64 = 0.9;

/// Deals the words out in turn, to a share for each thread. A thread that keeps to its own negatives
/// finds their rows in its cache, and not in another core's. `counts` never rise.
pub(super) fn shares(counts: &[u64], threads: usize) -> Vec<Negatives> {
    let share = |first, shares| counts.iter().copied().skip(first).step_by(shares);
    let are_even = |&shares: &usize| {
        let total = |first| share(first, shares).map(weight).sum::<f64>();
        total(shares - 1) >= SHARE_SPREAD * total(0)
    };
    let shares = (2..=threads.min(MOST_SHARES)).rfind(are_even).unwrap_or(1);
    (0..shares).map(|first| Negatives::new(&Vec::from_iter(share(first, shares)))).collect()
}

/// Square roots are exact on every platform, which `powf` is not.
fn weight(count: u64) -> f64 {
    (count as f64 * (count as f64).sqrt()).sqrt()
}

pub(super) struct Negatives(Vec<Slot>);

#[derive(Clone, Copy)]
struct Class {
    first: u32,
    len: u32,
}

/// Stands for its `own` class if 32 random bits are below `limit`, and else for `alias`.
#[derive(Clone, Copy)]
struct Slot {
    limit: u32,
    own: Class,
    alias: Class,
}

impl Negatives {
    fn new(counts: &[u64]) -> Self {
        let weights = Vec::from_iter(counts.iter().copied().map(weight));
        let (mut slots, mut shares, mut first) = (Vec::new(), Vec::new(), 0);
        while first < weights.len() {
            let rest = &weights[first..];
            let len = rest.partition_point(|&weight| weight >= rest[0] * CLASS_SPREAD);
            let class = Class { first: first as u32, len: len as u32 };
            slots.push(Slot { limit: 0, own: class, alias: class });
            shares.push(rest[..len].iter().sum::<f64>());
            first += len;
        }

        // Each slot holds a mean share: a light class's, topped up from a heavy class.
        let mean = shares.iter().sum::<f64>() / shares.len() as f64;
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            (0..shares.len()).partition(|&class| shares[class] < mean);
        while let (Some(class), Some(&donor)) = (light.pop(), heavy.last()) {
            slots[class].limit = (shares[class] / mean * f64::from(u32::MAX)) as u32;
            slots[class].alias = slots[donor].own;
            shares[donor] -= mean - shares[class];
            if shares[donor] < mean {
                light.extend(heavy.pop());
            }
        }
        Self(slots)
    }

    /// The high half of `random` picks the class, and the low half the word in it. Returns its place in the share.
    #[inline]
    pub(super) fn pick(&self, random: u64) -> u32 {
        let product = (random >> 32) * self.0.len() as u64;
        let Slot { limit, own, alias } = &self.0[(product >> 32) as usize];
        let class = select_unpredictable((product as u32) < *limit, own, alias);
        class.first + ((u64::from(random as u32) * u64::from(class.len)) >> 32) as u32
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::seeded;

    use super::{Negatives, shares};

    #[test]
    fn words_are_only_shared_out_evenly() {
        let by_rank = Vec::from_iter((1..=50_000).map(|rank| 1_000_000 / rank));
        assert_eq!([1, 2, 3].map(|threads| shares(&by_rank, threads).len()), [1, 2, 3]);
        assert!((4..=16).contains(&shares(&by_rank, 64).len()));
        assert_eq!(shares(&[9, 5, 5], 3).len(), 1);
        assert_eq!(shares(&[5, 5], 8).len(), 2);
    }

    proptest! {
        #![proptest_config(seeded(40))]

        #[test]
        fn each_word_gets_its_share_of_the_random_numbers(
            mut counts in prop::collection::vec(
                prop_oneof![1..5_u64, 100..120_u64, 1..999_u64],
                1..30,
            ),
        ) {
            const DRAWS: u64 = 1 << 20;
            counts.sort_by(|a, b| b.cmp(a));
            let negatives = Negatives::new(&counts);
            let mut shares = vec![0.0; counts.len()];
            for draw in 0..DRAWS {
                // An even lattice over both halves.
                let random = draw << 44 | u64::from((draw as u32).reverse_bits());
                shares[negatives.pick(random) as usize] += 1.0 / DRAWS as f64;
            }
            let total: f64 = counts.iter().map(|&count| (count as f64).powf(0.75)).sum();
            for (share, count) in shares.into_iter().zip(counts) {
                let exact = (count as f64).powf(0.75) / total;
                prop_assert!((share - exact).abs() < 0.02 * exact + 1e-5, "{share}, {exact}");
            }
        }
    }
}
