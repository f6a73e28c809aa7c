//! The messages between ranks.
//!
//! A [`Step`] lists the pieces of sequences that make one batch, with their pages in the KV cache.
//! Only rank 0 keeps track of those. The step goes from rank 0 up, each rank
//! passing it on before it runs its graph once. The graphs pass [`ACTIVATIONS`] the same way, and
//! the last rank returns to rank 0 the rows whose logits are wanted. An empty step ends the
//! exchange.
//!
//! Rank 0 starts further steps before it takes those rows, and so all ranks work at once. It is at
//! most one step for each rank ahead. A rank only waits in a send once two earlier ones are under
//! way, which takes three steps, so the ranks of the ring cannot all be waiting.

use bytemuck::{Pod, Zeroable, cast_slice, pod_read_unaligned};
use comm::{Comm, Error, Outbox, Rank, Tag};
use cpu_kernels::PAGE_POSITIONS;

use crate::Plan;

const STEP: Tag<u32> = Tag::new(100);
/// The first of the graph's tags.
pub(super) const ACTIVATIONS: u16 = 101;

/// One more than the activations that can be under way, so that it is never the step that waits.
const STEPS_UNDER_WAY: usize = 3;
const PIECE_WORDS: usize = size_of::<Piece>() / size_of::<u32>();

/// Consecutive tokens of one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    /// Of the first token.
    pub position: u32,
    /// How many tokens there are. Only rank 0 needs their ids.
    pub tokens: u32,
    /// For how many of the last tokens logits are wanted.
    pub outputs: u32,
    /// What the first token's page is copied from, as [`graph::Paging`] has it.
    pub source_page: u32,
}

/// Each piece, followed by its sequence's page table up to the piece's end.
pub(crate) struct Step(Vec<u32>);

impl Step {
    /// With room for the longest.
    pub fn new(plan: &Plan) -> Self {
        Self(Vec::with_capacity(plan.concurrency() * (PIECE_WORDS + plan.pages_of_sequence())))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, piece: Piece, pages: &[u32]) {
        self.0.extend_from_slice(cast_slice(&[piece]));
        self.0.extend_from_slice(pages);
    }

    pub fn pieces(&self) -> impl Iterator<Item = (Piece, &[u32])> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let piece: Piece = pod_read_unaligned(cast_slice(rest.split_off(..PIECE_WORDS)?));
            let pages = ((piece.position + piece.tokens) as usize).div_ceil(PAGE_POSITIONS);
            Some((piece, rest.split_off(..pages)?))
        })
    }
}

/// Takes steps from the rank before, and passes them to the next without waiting for it.
pub(super) struct Relay<'c> {
    comm: &'c Comm,
    /// The last rank has none.
    outbox: Option<Outbox<'c, u32>>,
}

impl<'c> Relay<'c> {
    pub fn new(plan: &Plan<'c>) -> Self {
        let (comm, len) = (plan.comm, Step::new(plan).0.capacity());
        let next = comm.ranks().nth(comm.rank().0 + 1);
        Self { comm, outbox: next.map(|next| Outbox::new(comm, next, STEP, STEPS_UNDER_WAY, len)) }
    }

    pub fn receive(&self, step: &mut Step) -> Result<(), Error> {
        let before = Rank(self.comm.rank().0 - 1);
        step.0.resize(self.comm.probe(before, STEP)?.len, 0);
        self.comm.receive_into(before, STEP, &mut step.0).map(drop)
    }

    pub fn pass_on(&mut self, step: &Step) -> Result<(), Error> {
        self.outbox.iter_mut().try_for_each(|outbox| outbox.send(&step.0))
    }

    /// Ends the exchange.
    pub fn close(&mut self) -> Result<(), Error> {
        self.outbox.iter_mut().try_for_each(|outbox| outbox.send(&[]).and_then(|()| outbox.flush()))
    }
}
