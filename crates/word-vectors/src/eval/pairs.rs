//! Compares the cosines of word pairs with the similarities that a file gives them.

use serde::Serialize;

use super::Evaluator;
use super::test_set::Pair;

/// The result on a file of word pairs. A correlation is `None` unless both sides vary.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PairScore {
    /// The correlation of the ranks, which is the figure usually quoted.
    pub spearman: Option<f64>,
    /// The correlation of the values.
    pub pearson: Option<f64>,
    /// The pairs whose words are both known.
    pub scored: usize,
    /// The other pairs.
    pub unknown: usize,
}

pub(super) fn score(evaluator: &Evaluator, pairs: &[Pair]) -> PairScore {
    let with_cosine = |pair: &Pair| {
        let [a, b] = pair.words.each_ref().map(|word| evaluator.find(word));
        let products = evaluator.vectors.unit_vector(a?).zip(evaluator.vectors.unit_vector(b?));
        Some((pair.similarity, products.map(|(a, b)| f64::from(a * b)).sum::<f64>()))
    };
    let (given, cosines): (Vec<_>, Vec<_>) = pairs.iter().filter_map(with_cosine).unzip();
    PairScore {
        spearman: correlation(&ranks(&given), &ranks(&cosines)),
        pearson: correlation(&given, &cosines),
        scored: given.len(),
        unknown: pairs.len() - given.len(),
    }
}

fn correlation(xs: &[f64], ys: &[f64]) -> Option<f64> {
    let centred = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let varies = values.iter().any(|&value| value != values[0]);
        varies.then(|| Vec::from_iter(values.iter().map(|value| value - mean)))
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (xs, ys) = (centred(xs)?, centred(ys)?);
    Some(dot(&xs, &ys) / (dot(&xs, &xs) * dot(&ys, &ys)).sqrt())
}

/// Equal values share the mean of their ranks.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let below = sorted.partition_point(|other| other < value);
        (below + sorted.partition_point(|other| other <= value)) as f64 / 2.0
    };
    values.iter().map(rank).collect()
}
