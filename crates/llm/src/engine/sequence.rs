//! What the scheduler computes.

use std::num::NonZeroUsize;

/// Tokens that [`Session::run_all`](crate::Session::run_all) computes, and that may grow as their
/// logits come.
pub trait Sequence: Send {
    /// The tokens so far, of which those given earlier stay as they were. The sequence has ended
    /// once no new ones come with the last logits. It may then also give none at all.
    fn tokens(&self) -> &[u32];

    /// The index of the first token whose logits are wanted. Those of all later ones are too.
    fn first_scored(&self) -> usize;

    /// The logits after each of those tokens, in order.
    fn take_logits(&mut self, logits: &[f32]);

    /// If only so many of a row's largest logits matter. The others may then be `f32::MIN`, as they need
    /// not travel between the ranks.
    fn top_k(&self) -> Option<NonZeroUsize> {
        None
    }

    /// How many of the tokens are no proposals of a draft.
    #[doc(hidden)]
    fn settled(&self) -> usize {
        self.tokens().len()
    }
}

/// Its one row of logits is the last that the model computes, so it stays there.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'t> {
    pub tokens: &'t [u32],
    pub settled: usize,
}

impl Sequence for Prompt<'_> {
    fn tokens(&self) -> &[u32] {
        self.tokens
    }

    fn first_scored(&self) -> usize {
        self.tokens.len() - 1
    }

    fn take_logits(&mut self, _: &[f32]) {}

    fn settled(&self) -> usize {
        self.settled
    }
}
