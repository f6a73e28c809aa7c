//! Puts the outcomes of requests back into the order in which those came.

use std::collections::VecDeque;

use super::RequestId;
use crate::Plan;

/// Outcomes wait for earlier ones, so only this many for each slot may begin after the oldest.
const LEAD: usize = 64;

pub(crate) struct InOrder<Tag, T> {
    /// Each has its outcome, or the request that it waits for.
    entries: VecDeque<(Tag, Result<T, RequestId>)>,
    most: usize,
}

impl<Tag, T> InOrder<Tag, T> {
    pub fn new(plan: &Plan) -> Self {
        Self { entries: VecDeque::new(), most: LEAD * plan.concurrency() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.entries.len() < self.most
    }

    /// Adds an outcome that is known already.
    pub fn push(&mut self, tag: Tag, outcome: T) {
        self.entries.push_back((tag, Ok(outcome)));
    }

    /// Keeps a place for that of a request.
    pub fn expect(&mut self, id: RequestId, tag: Tag) {
        self.entries.push_back((tag, Err(id)));
    }

    pub fn finish(&mut self, id: RequestId, outcome: T) {
        let entry = self.entries.iter_mut().rfind(|(_, it)| it.as_ref().err() == Some(&id));
        entry.expect("the request is expected").1 = Ok(outcome);
    }

    /// Takes the outcomes that wait for no earlier one.
    pub fn ready(&mut self) -> impl Iterator<Item = (Tag, T)> {
        std::iter::from_fn(|| {
            let (tag, outcome) = self.entries.pop_front_if(|(_, outcome)| outcome.is_ok())?;
            Some((tag, outcome.ok()?))
        })
    }
}
