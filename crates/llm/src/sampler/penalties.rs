//! Shifts logits by the user's biases, and away from tokens that have come before.

use crate::GenerateOptions;

/// How far back the repeat penalty looks, as in llama.cpp.
const RECENT: usize = 64;

pub(crate) struct Penalties {
    repeat: f32,
    presence: f32,
    frequency: f32,
    biases: Vec<(u32, f32)>,
}

impl Penalties {
    /// `None` if they would change nothing.
    pub fn new(options: &GenerateOptions) -> Option<Self> {
        let (repeat, presence, frequency) =
            (options.repeat_penalty, options.presence_penalty, options.frequency_penalty);
        let biases = options.logit_bias.clone();
        ((repeat, presence, frequency) != (1.0, 0.0, 0.0) || !biases.is_empty()).then_some(Self {
            repeat,
            presence,
            frequency,
            biases,
        })
    }

    /// Makes `shifted` of the `logits` that follow `tokens`, of which the first are the prompt.
    pub fn apply(&self, logits: &[f32], tokens: &[u32], prompt_len: usize, shifted: &mut [f32]) {
        let answer = &tokens[prompt_len..];
        shifted.fill(0.0);
        answer.iter().for_each(|&token| shifted[token as usize] = -self.presence);
        answer.iter().for_each(|&token| shifted[token as usize] -= self.frequency);
        self.biases.iter().for_each(|&(token, bias)| shifted[token as usize] += bias);
        let recent = &tokens[tokens.len().saturating_sub(RECENT)..];
        for (_, &token) in recent.iter().enumerate().filter(|(at, it)| !recent[..*at].contains(it))
        {
            let logit = logits[token as usize];
            let lowered = if logit > 0.0 { logit / self.repeat } else { logit * self.repeat };
            shifted[token as usize] += lowered - logit;
        }
        shifted.iter_mut().zip(logits).for_each(|(shift, logit)| *shift += logit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shifted(options: GenerateOptions, tokens: &[u32]) -> [f32; 4] {
        let mut shifted = [9.0; 4];
        Penalties::new(&options).unwrap().apply(&[4.0, -4.0, 2.0, 1.0], tokens, 1, &mut shifted);
        shifted
    }

    #[test]
    fn each_counts_its_own_tokens() {
        let (plain, tokens) = (GenerateOptions::default, [0, 1, 2, 2]);
        assert!(Penalties::new(&plain()).is_none());
        let repeat = || GenerateOptions { repeat_penalty: 2.0, ..plain() };
        assert_eq!(shifted(repeat(), &tokens), [2.0, -8.0, 1.0, 1.0]);
        assert_eq!(shifted(repeat(), &[&[0], &[3; RECENT][..]].concat()), [4.0, -4.0, 2.0, 0.5]);
        let both = GenerateOptions { presence_penalty: 1.0, frequency_penalty: 0.25, ..plain() };
        assert_eq!(shifted(both, &tokens), [4.0, -5.25, 0.5, 1.0]);
        let biased = GenerateOptions { logit_bias: vec![(3, -7.0)], ..plain() };
        assert_eq!(shifted(biased, &tokens), [4.0, -4.0, 2.0, -6.0]);
    }
}
