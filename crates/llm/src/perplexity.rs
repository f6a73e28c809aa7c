//! How well a model predicts a text, measured as llama.cpp does.

use serde::Serialize;

use crate::{Error, Sequence, Session, Tokenizer};

/// The result for all windows so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Perplexity {
    /// `e` to the mean of the tokens' negative log-likelihoods.
    pub perplexity: f64,
    /// How many windows have been scored.
    pub windows: usize,
    /// How many tokens were predicted in them.
    pub scored_tokens: usize,
}

impl Perplexity {
    /// The tokens that llama.cpp scores for a file's `text`: the last line's end is dropped, and
    /// only the start token is special. All line ends count as `\n`.
    pub fn tokens(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>, Error> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut tokens = Vec::from_iter(tokenizer.start_token()?);
        tokens.extend(tokenizer.encode_plain(text.strip_suffix('\n').unwrap_or(&text))?);
        Ok(tokens)
    }

    /// Cuts `tokens` into whole windows as long as the context, and scores the second half of each.
    /// If the tokenizer has a start token, it takes the place of each window's first.
    ///
    /// `progress` gets the result so far after each window.
    pub fn measure(
        session: &mut Session,
        tokenizer: &Tokenizer,
        tokens: &[u32],
        mut progress: impl FnMut(Self),
    ) -> Result<Self, Error> {
        let (context, start) = (session.plan().context(), tokenizer.start_token()?);
        Self::check(tokens, context)?;
        let plan = session.plan().clone();
        let windows = tokens.chunks_exact(context).map(|tokens| {
            plan.check_prompt(tokens)?;
            let mut tokens = tokens.to_vec();
            tokens[0] = start.unwrap_or(tokens[0]);
            Ok(Window { tokens, scored: 0, surprise: 0.0 })
        });
        let (mut result, mut surprise) = (Self::default(), 0.0);
        session.run_all(windows, |window| {
            surprise += window.surprise;
            result.windows += 1;
            result.scored_tokens += window.scored;
            result.perplexity = (surprise / result.scored_tokens as f64).exp();
            progress(result);
            if surprise.is_finite() { Ok(()) } else { Err(Error::NotFinite) }
        })?;
        Ok(result)
    }

    /// Fails if there would be nothing to score. Ask before loading, to fail early.
    pub fn check(tokens: &[u32], context: usize) -> Result<(), Error> {
        if context < 3 {
            Err(Error::option("context", "a window needs at least 3 tokens"))
        } else if tokens.len() < context {
            Err(Error::TextTooShort { tokens: tokens.len(), context })
        } else {
            Ok(())
        }
    }
}

struct Window {
    tokens: Vec<u32>,
    scored: usize,
    /// The sum of the negative log-likelihoods.
    surprise: f64,
}

impl Sequence for Window {
    /// The last is only predicted.
    fn tokens(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    fn first_scored(&self) -> usize {
        self.tokens.len() / 2
    }

    fn take_logits(&mut self, logits: &[f32]) {
        self.scored += 1;
        let actual = logits[self.tokens[self.first_scored() + self.scored] as usize];
        let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
        self.surprise += total.ln() - f64::from(actual - best);
    }
}
