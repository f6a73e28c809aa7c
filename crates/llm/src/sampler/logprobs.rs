//! How likely the model found a token, and its rivals.

use crate::Error;

/// Natural logarithms of the model's own probabilities, before any penalty, grammar or temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token that came.
    pub token: u32,
    /// Its own.
    pub logprob: f32,
    /// The likeliest tokens in its place with theirs, best first.
    pub top: Vec<(u32, f32)>,
    /// Whether it is a stop token, which is no part of the answer.
    pub is_stop: bool,
}

impl Logprobs {
    pub(crate) fn of(token: u32, logits: &[f32], count: usize) -> Result<Self, Error> {
        let best = super::largest(logits).ok_or(Error::NotFinite)?;
        let total: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
        let logprob = |logit: f32| (f64::from(logit - best) - total.ln()) as f32;
        let mut top: Vec<(u32, f32)> = Vec::new();
        for (id, &logit) in (0..).zip(logits) {
            if top.len() < count || top.last().is_some_and(|&(_, least)| logit > least) {
                top.insert(top.partition_point(|&(_, kept)| kept >= logit), (id, logit));
                top.truncate(count);
            }
        }
        top.iter_mut().for_each(|(_, logit)| *logit = logprob(*logit));
        Ok(Self { token, logprob: logprob(logits[token as usize]), top, is_stop: false })
    }
}

#[cfg(test)]
mod tests {
    use super::Logprobs;

    #[test]
    fn they_are_the_logarithms_of_the_softmax() {
        let logits = [0.1_f32, 0.3, 0.2, 0.3, 0.1].map(|it| it.ln() + 70.0);
        let Logprobs { logprob, top, .. } = Logprobs::of(4, &logits, 3).unwrap();
        let percent = |logprob: f32| (logprob.exp() * 100.0).round();
        assert_eq!(percent(logprob), 10.0);
        let top = Vec::from_iter(top.into_iter().map(|(id, it)| (id, percent(it))));
        assert_eq!(top, [(1, 30.0), (3, 30.0), (2, 20.0)]);
        assert!(Logprobs::of(0, &logits, 0).unwrap().top.is_empty());
    }
}
