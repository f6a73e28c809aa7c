//! Combines several learners' changes to one row.

use half::bf16;

use super::packet::{narrow, widen};

/// The rule, with what it needs to know of one row.
#[derive(Clone, Copy)]
pub(super) enum Rule<'a> {
    /// Along the steepest axis, each learner soon goes all the way, so a sum would overshoot; and
    /// Adasum cannot see that in changes that otherwise differ. So that one component is averaged,
    /// and Adasum gets the rest. Where the learners have hardly descended, both give way to a sum.
    Adasum(Slope<'a>),
    /// A trainer that left the row alone counts too.
    Mean { trainers: u32 },
}

#[derive(Clone, Copy)]
pub(super) struct Slope<'a> {
    /// The direction in which the loss is steepest. It has the length 1, or is zero.
    pub axis: &'a [f32],
    /// From 0 to 1: how far a learner has gone towards the floor there, since the last merge.
    pub descended: f32,
}

impl Rule<'_> {
    /// `changes` is not empty.
    pub(super) fn combine(self, changes: &[&[bf16]], scratch: &mut Vec<f32>, merged: &mut [bf16]) {
        let dim = merged.len();
        scratch.clear();
        changes.iter().for_each(|change| scratch.extend(change.iter().copied().map(widen)));
        match self {
            Self::Adasum(Slope { axis, descended }) => {
                let mut sum_along = 0.0;
                for change in scratch.chunks_mut(dim) {
                    let along = dot(change, axis);
                    mix(change, 1.0, axis, -along);
                    sum_along += along;
                }
                adasum(scratch, dim, descended);
                let overshoot = 1.0 + descended * (changes.len() - 1) as f32;
                mix(&mut scratch[..dim], 1.0, axis, sum_along / overshoot);
            }
            Self::Mean { trainers } => {
                let (sum, others) = scratch.split_at_mut(dim);
                others.chunks(dim).for_each(|change| mix(sum, 1.0, change, 1.0));
                sum.iter_mut().for_each(|value| *value /= trainers as f32);
            }
        }
        merged.iter_mut().zip(scratch).for_each(|(merged, value)| *merged = narrow(*value));
    }
}

/// Combines pairs of rows, and then pairs of pairs, into the first. In a pair, each change gives
/// up half of the other's projection on it, times the size of their cosine. Adasum as published
/// lacks that factor, and holds back changes that are only a little alike, which slows learning.
fn adasum(changes: &mut [f32], dim: usize, strength: f32) {
    let mut distance = dim;
    while distance < changes.len() {
        for pair in changes.chunks_mut(2 * distance).filter(|pair| pair.len() > distance) {
            let (a, b) = pair.split_at_mut(distance);
            let (a, b) = (&mut a[..dim], &b[..dim]);
            let (ab, aa, bb) = (dot(a, b), dot(a, a), dot(b, b));
            let overlap = strength * ab / 2.0 * (ab.abs() / aa.sqrt() / bb.sqrt());
            match aa.is_normal() && bb.is_normal() {
                true => mix(a, 1.0 - overlap / aa, b, 1.0 - overlap / bb),
                false => mix(a, 1.0, b, 1.0),
            }
        }
        distance *= 2;
    }
}

fn mix(a: &mut [f32], of_a: f32, b: &[f32], of_b: f32) {
    a.iter_mut().zip(b).for_each(|(a, b)| *a = of_a * *a + of_b * b);
}

/// In eight separate sums, so that it vectorises.
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::seeded;

    use super::*;

    fn combine(rule: Rule, changes: &[Vec<f32>]) -> Vec<f32> {
        let narrowed: Vec<Vec<_>> =
            changes.iter().map(|change| change.iter().copied().map(narrow).collect()).collect();
        let mut merged = vec![bf16::ZERO; changes[0].len()];
        let changes = Vec::from_iter(narrowed.iter().map(Vec::as_slice));
        rule.combine(&changes, &mut Vec::new(), &mut merged);
        merged.into_iter().map(bf16::to_f32).collect()
    }

    fn adasum_with(axis: &[f32]) -> Rule<'_> {
        Rule::Adasum(Slope { axis, descended: 1.0 })
    }

    fn plain_adasum(changes: &[Vec<f32>]) -> Vec<f64> {
        if let [change] = changes {
            return change.iter().map(|&value| value.into()).collect();
        }
        let (a, b) = changes.split_at(changes.len().next_power_of_two() / 2);
        let (a, b) = (plain_adasum(a), plain_adasum(b));
        let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
        let cosine = dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt();
        let factor = |x: &[f64]| 1.0 - cosine.abs() * dot(&a, &b) / (2.0 * dot(x, x));
        a.iter().zip(&b).map(|(x, y)| factor(&a) * x + factor(&b) * y).collect()
    }

    #[test]
    fn adasum_averages_equal_changes_and_adds_unrelated_ones() {
        assert_eq!(combine(adasum_with(&[0.0; 2]), &vec![vec![1.0, -2.0]; 5]), [1.0, -2.0]);
        assert_eq!(combine(adasum_with(&[0.0; 2]), &[vec![1.0, 0.0], vec![0.0, 3.0]]), [1.0, 3.0]);
        assert_eq!(combine(adasum_with(&[0.0; 2]), &[vec![0.0, 0.0], vec![0.0, 3.0]]), [0.0, 3.0]);
    }

    #[test]
    fn the_steepest_axis_is_averaged_whatever_the_rest_does() {
        let changes = [vec![1.0, 8.0, 0.0], vec![3.0, 0.0, 8.0]];
        assert_eq!(combine(adasum_with(&[1.0, 0.0, 0.0]), &changes), [2.0, 8.0, 8.0]);
    }

    #[test]
    fn changes_on_a_flat_loss_are_added() {
        let flat = Rule::Adasum(Slope { axis: &[1.0, 0.0], descended: 0.0 });
        assert_eq!(combine(flat, &vec![vec![1.0, -2.0]; 3]), [3.0, -6.0]);
    }

    #[test]
    fn the_mean_counts_trainers_that_left_the_row_alone() {
        let changes = [vec![1.0, 0.0], vec![2.0, 8.0], vec![3.0, 0.0]];
        assert_eq!(combine(Rule::Mean { trainers: 4 }, &changes), [1.5, 2.0]);
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn adasum_agrees_with_its_formula(
            changes in (4..40_usize).prop_flat_map(|dim| {
                let value = (1..=64_i8, any::<bool>())
                    .prop_map(|(size, negative)| f32::from(if negative { -size } else { size }));
                prop::collection::vec(prop::collection::vec(value, dim), 1..10)
            }),
        ) {
            let merged = combine(adasum_with(&vec![0.0; changes[0].len()]), &changes);
            for (fast, plain) in merged.into_iter().zip(plain_adasum(&changes)) {
                prop_assert!((f64::from(fast) - plain).abs() <= plain.abs() / 256.0 + 1e-3);
            }
        }
    }
}
