//! Combines several learners' changes to one row.

use super::LANES;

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
    /// Leaves the result in the first of the `changes`, which lie end to end.
    #[inline(always)]
    pub(super) fn combine(self, changes: &mut [f32], dim: usize) {
        match self {
            Self::Adasum(Slope { axis, descended }) => {
                let mut sum_along = 0.0;
                for change in changes.chunks_mut(dim) {
                    let along = dot(change, axis);
                    mix(change, 1.0, axis, -along);
                    sum_along += along;
                }
                adasum(changes, dim, descended);
                let overshoot = 1.0 + descended * (changes.len() / dim - 1) as f32;
                mix(&mut changes[..dim], 1.0, axis, sum_along / overshoot);
            }
            Self::Mean { trainers } => {
                let (sum, others) = changes.split_at_mut(dim);
                others.chunks(dim).for_each(|change| mix(sum, 1.0, change, 1.0));
                sum.iter_mut().for_each(|value| *value /= trainers as f32);
            }
        }
    }
}

/// Combines pairs of rows, and then pairs of pairs, into the first. In a pair, each change gives
/// up half of the other's projection on it, times the size of their cosine. Adasum as published
/// lacks that factor, and holds back changes that are only a little alike, which slows learning.
#[inline(always)]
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

#[inline(always)]
fn mix(a: &mut [f32], of_a: f32, b: &[f32], of_b: f32) {
    for (a, b) in a.iter_mut().zip(b) {
        *a = of_a * *a + of_b * b;
    }
}

/// Of whole groups of lanes.
#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let [a, b, c, d, e, f, g, h] = sums;
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::seeded;

    use super::*;

    fn combine(rule: Rule, changes: &[Vec<f32>]) -> Vec<f32> {
        let dim = changes[0].len();
        let mut all = Vec::from_iter(changes.iter().flat_map(|change| filled_up(change)));
        rule.combine(&mut all, dim.next_multiple_of(LANES));
        all[..dim].to_vec()
    }

    fn filled_up(values: &[f32]) -> Vec<f32> {
        [values, &[0.0; LANES][..values.len().next_multiple_of(LANES) - values.len()]].concat()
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
        assert_eq!(combine(adasum_with(&filled_up(&[1.0])), &changes), [2.0, 8.0, 8.0]);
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
                prop_assert!((f64::from(fast) - plain).abs() <= plain.abs() / 1e4 + 1e-3);
            }
        }
    }
}
