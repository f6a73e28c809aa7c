//! Brings the shards of the output layer together on rank 0.
//!
//! The largest logits of a row are among the largest of each shard. So where a sampler wants only some,
//! each rank sends that many *candidates*, and rank 0 fills the rest of the row with the least number.

use std::ops::Range;

use bytemuck::cast_slice;
use comm::{Comm, Error, Rank};
use graph::{Executor, Shard};

use super::protocol::LOGITS;
use crate::Plan;

/// Keeping more in order would take longer than sending all.
const MOST_CANDIDATES: usize = 256;
/// So many logits are passed over at once.
const RUN: usize = 32;

/// A column of a shard, and the bits of its logit.
type Candidate = [u32; 2];

pub(super) struct Logits<'c> {
    comm: &'c Comm,
    shards: Vec<Shard>,
    own: Option<Shard>,
    /// Whether rank 0 has them all in one tensor.
    are_in_place: bool,
    vocabulary: usize,
    /// For each row of the step at hand.
    top_ks: Vec<u32>,
    message: Vec<u32>,
    /// On rank 0.
    gathered: Vec<f32>,
}

impl<'c> Logits<'c> {
    pub fn new(plan: &Plan<'c>, shards: Vec<Shard>) -> Self {
        let (comm, vocabulary) = (plan.comm, plan.vocabulary());
        let own = shards.iter().find(|shard| shard.rank == comm.rank()).cloned();
        let are_in_place =
            shards.iter().all(|it| it.rank == Rank::ROOT) && !plan.overlaps_exchanges();
        let (top_ks, message, gathered) =
            (Vec::with_capacity(plan.largest_step()), Vec::new(), Vec::new());
        Self { comm, shards, own, are_in_place, vocabulary, top_ks, message, gathered }
    }

    pub fn begin(&mut self, top_ks: impl Iterator<Item = u32>) {
        self.top_ks.clear();
        self.top_ks.extend(top_ks);
        self.message.clear();
        if self.comm.rank() == Rank::ROOT && !self.are_in_place {
            self.gathered.resize(self.top_ks.len() * self.vocabulary, 0.0);
        }
    }

    /// The `executor` has this rank's shard of these `rows`.
    pub fn take_own(&mut self, executor: &Executor, rows: Range<usize>) {
        let Some(Shard { rank, columns, tensor, .. }) =
            self.own.clone().filter(|_| !self.are_in_place)
        else {
            return;
        };
        for (row, logits) in rows.zip(executor.values(tensor).chunks(columns.len())) {
            if rank == Rank::ROOT {
                self.gathered[row * self.vocabulary..][columns.clone()].copy_from_slice(logits);
            } else if let Some(count) = candidates(self.top_ks[row], logits.len()) {
                let first = self.message.len();
                self.message.resize(first + 2 * count, 0);
                keep_largest(logits, self.message[first..].as_chunks_mut().0);
            } else {
                self.message.extend_from_slice(cast_slice(logits));
            }
        }
    }

    pub fn exchange(&mut self) -> Result<(), Error> {
        if self.comm.rank() != Rank::ROOT {
            return self
                .own
                .iter()
                .try_for_each(|_| self.comm.send(Rank::ROOT, LOGITS, &self.message));
        }
        for Shard { rank, columns, .. } in self.shards.iter().filter(|it| it.rank != Rank::ROOT) {
            let words = |&top_k: &u32| {
                candidates(top_k, columns.len()).map_or(columns.len(), |count| 2 * count)
            };
            self.message.resize(self.top_ks.iter().map(words).sum(), 0);
            self.comm.receive_into(*rank, LOGITS, &mut self.message)?;
            let mut rest = &self.message[..];
            for (top_k, row) in self.top_ks.iter().zip(self.gathered.chunks_mut(self.vocabulary)) {
                let (logits, sent) = (&mut row[columns.clone()], &rest[..words(top_k)]);
                rest = &rest[sent.len()..];
                if sent.len() == logits.len() {
                    logits.copy_from_slice(cast_slice(sent));
                } else {
                    logits.fill(f32::MIN);
                    sent.as_chunks()
                        .0
                        .iter()
                        .for_each(|&[at, bits]| logits[at as usize] = f32::from_bits(bits));
                }
            }
        }
        Ok(())
    }

    /// On rank 0, after the exchange.
    pub fn gathered<'e>(&'e self, executor: &'e Executor) -> &'e [f32] {
        if self.are_in_place { executor.values(self.shards[0].tensor) } else { &self.gathered }
    }
}

/// How many a shard of so many `columns` sends, unless it sends all.
fn candidates(top_k: u32, columns: usize) -> Option<usize> {
    Some(top_k as usize)
        .filter(|count| (1..=MOST_CANDIDATES).contains(count) && 2 * count < columns)
}

/// The largest, and of equals the first. One that is not finite beats all, so that the sampler sees it.
fn keep_largest(logits: &[f32], kept: &mut [Candidate]) {
    let merit = |logit: f32| if logit.is_finite() { logit } else { f32::INFINITY };
    let merit_of = |&[_, bits]: &Candidate| merit(f32::from_bits(bits));
    let (mut len, mut least) = (0, f32::NEG_INFINITY);
    for (first, run) in (0..).step_by(RUN).zip(logits.chunks(RUN)) {
        // `fold`, unlike `any`, vectorises. Zeros of either sign are equal here, but not to the sampler.
        if !run.iter().fold(false, |any, &logit| any | (merit(logit) >= least)) {
            continue;
        }
        for (column, &logit) in (first..).zip(run).filter(|&(_, &logit)| merit(logit) >= least) {
            let at =
                kept[..len].partition_point(|it| merit_of(it).total_cmp(&merit(logit)).is_ge());
            if at < kept.len() {
                len = kept.len().min(len + 1);
                kept[at..len].rotate_right(1);
                kept[at] = [column, logit.to_bits()];
            }
        }
        if len == kept.len() {
            least = merit_of(&kept[len - 1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::keep_largest;

    proptest! {
        #![proptest_config(test_support::seeded(200))]

        #[test]
        fn candidates_are_the_start_of_a_stable_sort(
            logits in prop::collection::vec((-9..9i8).prop_map(f32::from), 20..200),
            count in 1..20usize,
        ) {
            let mut sorted = Vec::from_iter((0..).zip(logits.iter().copied()));
            sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
            let mut kept = vec![[0; 2]; count];
            keep_largest(&logits, &mut kept);
            prop_assert!(kept.into_iter().eq(sorted[..count].iter().map(|&(at, it)| [at, it.to_bits()])));
        }
    }

    #[test]
    fn a_logit_that_is_not_finite_is_always_a_candidate() {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let (mut logits, mut kept) = ([1.0; 99], [[0; 2]]);
            logits[70] = bad;
            keep_largest(&logits, &mut kept);
            assert_eq!(kept, [[70, bad.to_bits()]]);
        }
    }
}
