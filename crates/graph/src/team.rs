//! The ranks that share a stage, and how they divide its columns and heads.

use std::ops::Range;

use comm::Rank;
use cpu_kernels::{PANEL_ROWS, ROUNDED_TOGETHER};

/// Ranks that compute one stage together, for [`Graph::split_over_teams`](crate::Graph::split_over_teams).
#[derive(Clone, Debug, PartialEq)]
pub struct Team {
    ranks: Vec<Rank>,
    shares: Vec<f64>,
    pub(crate) takes_bytes: bool,
}

impl Team {
    /// Each member has a share of the work, in any unit.
    ///
    /// # Panics
    ///
    /// If there is no member, or a share is not a positive number.
    pub fn new(members: impl IntoIterator<Item = (Rank, f64)>) -> Self {
        let (ranks, shares): (Vec<_>, Vec<f64>) = members.into_iter().unzip();
        let is_positive = |share: &f64| share.is_finite() && *share > 0.0;
        assert!(
            !ranks.is_empty() && shares.iter().all(is_positive),
            "a team needs positive shares"
        );
        Self { ranks, shares, takes_bytes: true }
    }

    /// For a team with GPUs. Other teams get the inputs of quantized products in bytes, which only the
    /// CPU can multiply.
    pub fn taking_floats(self) -> Self {
        Self { takes_bytes: false, ..self }
    }

    /// In their order.
    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// Which of a product's `outputs` each member computes. That may be none.
    pub fn outputs(&self, outputs: usize) -> Vec<Range<usize>> {
        const { assert!(PANEL_ROWS.is_multiple_of(ROUNDED_TOGETHER)) };
        let panels = divide(outputs.div_ceil(PANEL_ROWS), &self.shares);
        let column = |panel: usize| outputs.min(panel * PANEL_ROWS);
        panels.iter().map(|panels| column(panels.start)..column(panels.end)).collect()
    }

    /// Which heads of queries each member attends with, and which KV heads it holds for them.
    ///
    /// With more members than KV heads, several hold the same one, and divide its queries.
    pub fn heads(&self, query_heads: usize, kv_heads: usize) -> Vec<[Range<usize>; 2]> {
        let (members, sharers) = (self.ranks.len(), query_heads / kv_heads);
        if members <= kv_heads {
            let with_queries = |kv: Range<usize>| [kv.start * sharers..kv.end * sharers, kv];
            return divide(kv_heads, &self.shares).into_iter().map(with_queries).collect();
        }
        let of_head = |head: usize| {
            let holders = head * members / kv_heads..(head + 1) * members / kv_heads;
            divide(sharers, &self.shares[holders]).into_iter().map(move |own| {
                let kv = head..head + usize::from(!own.is_empty());
                [head * sharers + own.start..head * sharers + own.end, kv]
            })
        };
        (0..kv_heads).flat_map(of_head).collect()
    }

    /// Who gives `rank` what every member has: itself if it can, and else they take turns.
    pub(crate) fn source_for(&self, rank: Rank) -> Rank {
        if self.ranks.contains(&rank) { rank } else { self.ranks[rank.0 % self.ranks.len()] }
    }
}

/// Consecutive runs of so many `units`, such that the last to finish does so as early as it can.
fn divide(units: usize, shares: &[f64]) -> Vec<Range<usize>> {
    let total: f64 = shares.iter().sum();
    let mut counts = Vec::from_iter(shares.iter().map(|it| (it / total * units as f64) as usize));
    for _ in counts.iter().sum()..units {
        let time = |&at: &usize| (counts[at] + 1) as f64 / shares[at];
        let soonest = (0..shares.len()).min_by(|a, b| time(a).total_cmp(&time(b)));
        counts[soonest.expect("a team has a member")] += 1;
    }
    let runs = counts.iter().scan(0, |end, count| {
        *end += count;
        Some(*end - count..*end)
    });
    runs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn team(shares: &[f64]) -> Team {
        Team::new((0..).map(Rank).zip(shares.iter().copied()))
    }

    #[test]
    fn outputs_go_by_whole_panels() {
        assert_eq!(team(&[3.0, 1.0]).outputs(250), [0..192, 192..250]);
        assert_eq!(team(&[1.0; 3]).outputs(40), [0..32, 32..40, 40..40]);
        assert_eq!(team(&[1.0, 100.0]).outputs(320), [0..0, 0..320]);
    }

    #[test]
    fn members_take_whole_kv_heads_or_share_one() {
        assert_eq!(team(&[1.0, 2.0]).heads(9, 3), [[0..3, 0..1], [3..9, 1..3]]);
        assert_eq!(team(&[1.0; 3]).heads(8, 2), [[0..4, 0..1], [4..6, 1..2], [6..8, 1..2]]);
        assert_eq!(team(&[1.0; 3]).heads(2, 1), [[0..1, 0..1], [1..2, 0..1], [2..2, 0..0]]);
    }
}
