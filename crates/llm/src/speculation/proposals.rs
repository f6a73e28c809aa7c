//! One request's guesses, from when they are made until they have been judged.

use std::collections::VecDeque;

/// In all steps in flight. Further ones would hardly ever be reached.
pub(crate) const MOST_OPEN: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Guess {
    pub token: u32,
    /// How sure the draft is, as [`Odds`](super::Odds) counts it.
    pub class: usize,
    /// That it is right, if those before it are.
    pub chance: f64,
    /// Only a sequence's last guess may not be.
    pub is_proposed: bool,
}

pub(crate) struct Proposals {
    open: VecDeque<Guess>,
    verdicts: Vec<(Guess, bool)>,
    pub proposed: usize,
    pub accepted: usize,
}

impl Proposals {
    pub fn new() -> Self {
        let (open, verdicts) = (VecDeque::with_capacity(MOST_OPEN), Vec::with_capacity(MOST_OPEN));
        Self { open, verdicts, proposed: 0, accepted: 0 }
    }

    /// That all open guesses are right, unless no more can follow them.
    pub fn chance_of_more(&self) -> Option<f64> {
        let has_room = self.open.len() < MOST_OPEN && self.open.iter().all(|it| it.is_proposed);
        has_room.then(|| self.open.iter().map(|guess| guess.chance).product())
    }

    pub fn add(&mut self, guess: Guess) {
        self.proposed += usize::from(guess.is_proposed);
        self.open.push_back(guess);
    }

    /// Returns whether the next token had been proposed. At a sequence's end there is none.
    pub fn judge(&mut self, token: Option<u32>) -> bool {
        let Some(guess) = self.open.pop_front() else { return false };
        let is_right = token == Some(guess.token);
        self.verdicts.push((guess, is_right));
        if !is_right {
            self.open.clear();
        }
        self.accepted += usize::from(is_right && guess.is_proposed);
        is_right && guess.is_proposed
    }

    pub fn take_verdicts(&mut self) -> impl Iterator<Item = (Guess, bool)> {
        self.verdicts.drain(..)
    }
}
