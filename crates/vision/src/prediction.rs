//! From logits to the likeliest classes.

/// One of a model's classes, for one image.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Class {
    /// Its place among the logits.
    pub index: usize,
    /// By the model's [`Scoring`].
    pub probability: f32,
}

/// What a model says of one image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The likeliest classes, from the best down. A model with no head has none.
    pub top: Vec<Class>,
    /// The pooled features, or nothing if they were not asked for.
    pub features: Vec<f32>,
}

/// What a model's logits mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scoring {
    /// An image shows one of the classes, and their probabilities add up to 1.
    Softmax,
    /// Each class is there or not, whatever the others are.
    Sigmoid,
    /// They are a regression's values, and are given as they are.
    Raw,
}

impl Scoring {
    /// Like [`top_classes`], with this scoring.
    pub fn top_classes(self, logits: &[f32], count: usize) -> Vec<Class> {
        let mut top = top_classes(logits, count);
        for Class { index, probability } in &mut top {
            *probability = match self {
                Self::Softmax => *probability,
                Self::Sigmoid => 1.0 / (1.0 + (-logits[*index]).exp()),
                Self::Raw => logits[*index],
            };
        }
        top
    }
}

/// Up to `count` classes with the highest `logits`, from the best down, under a softmax. Ties go to
/// the lower index.
pub fn top_classes(logits: &[f32], count: usize) -> Vec<Class> {
    let better = |&a: &usize, &b: &usize| logits[b].total_cmp(&logits[a]).then(a.cmp(&b));
    let mut indices = Vec::from_iter(0..logits.len());
    if count < indices.len() {
        indices.select_nth_unstable_by(count, better);
        indices.truncate(count);
    }
    indices.sort_unstable_by(better);
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weight = |logit: &f32| f64::from(logit - highest).exp();
    let total: f64 = logits.iter().map(weight).sum();
    let class = |index| Class { index, probability: (weight(&logits[index]) / total) as f32 };
    indices.into_iter().map(class).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_best_come_first_with_their_share_of_all() {
        let logits = [1.0_f32, 4.0, 1.0, 2.0].map(|weight| weight.ln() + 100.0);
        for (count, expected) in [(1, &[1][..]), (3, &[1, 3, 0]), (9, &[1, 3, 0, 2])] {
            let top = super::top_classes(&logits, count);
            assert!(top.iter().map(|class| &class.index).eq(expected));
            assert!((top[0].probability - 0.5).abs() < 1e-5);
        }
    }
}
