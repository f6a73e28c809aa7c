//! The messages between ranks.
//!
//! A [`STEP`] lists the pieces of sequences that make one batch. It goes from rank 0 up, each rank
//! passing it on before it runs its graph once. The graphs pass [`ACTIVATIONS`] the same way, and
//! the last rank returns to rank 0 the rows whose logits are wanted. An empty step ends the
//! exchange.
//!
//! Rank 0 starts further steps before it takes those rows, and so all ranks work at once. It is at
//! most one step for each rank ahead. A rank only waits in a send once two earlier ones are under
//! way, which takes three steps, so the ranks of the ring cannot all be waiting.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use comm::{Comm, Error, Rank, Request, Tag};

pub(super) const STEP: Tag<Piece> = Tag::new(100);
pub(super) const ACTIVATIONS: Tag<f32> = Tag::new(101);

/// Consecutive tokens of one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Piece {
    /// The sequence's place in the cache.
    pub slot: u32,
    /// The place of the first token in the sequence. The cache from there on is overwritten.
    pub position: u32,
    /// How many tokens there are. Only rank 0 needs their ids.
    pub tokens: u32,
    /// For how many of the last tokens logits are wanted.
    pub outputs: u32,
}

pub(super) fn outputs(step: &[Piece]) -> usize {
    step.iter().map(|piece| piece.outputs as usize).sum()
}

/// Takes steps from the rank before, and passes them to the next without waiting for it.
pub(super) struct Relay<'c> {
    comm: &'c Comm,
    sending: VecDeque<Request<'c, Piece>>,
    spares: Vec<Vec<Piece>>,
}

impl<'c> Relay<'c> {
    pub fn new(comm: &'c Comm) -> Self {
        Self { comm, sending: VecDeque::new(), spares: Vec::new() }
    }

    pub fn receive(&self, step: &mut Vec<Piece>) -> Result<(), Error> {
        let before = Rank(self.comm.rank().0 - 1);
        step.resize(self.comm.probe(before, STEP)?.len, Piece::zeroed());
        self.comm.receive_into(before, STEP, step).map(drop)
    }

    pub fn pass_on(&mut self, step: &[Piece]) -> Result<(), Error> {
        let next = Rank(self.comm.rank().0 + 1);
        if next.0 == self.comm.size() {
            return Ok(());
        }
        while self.sending.front_mut().map_or(Ok(false), Request::test)? {
            self.spares.extend(
                self.sending.pop_front().map(Request::wait).transpose()?.map(|sent| sent.1),
            );
        }
        let mut buffer = self.spares.pop().unwrap_or_default();
        step.clone_into(&mut buffer);
        self.sending.push_back(self.comm.start_send(next, STEP, buffer)?);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.sending.drain(..).try_for_each(|request| request.wait().map(drop))
    }
}
