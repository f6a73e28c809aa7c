//! The messages between ranks.
//!
//! A [`Step`] lists the pieces of sequences that make one batch, with their pages in the KV cache.
//! Only rank 0 keeps track of those. Its [`Order`]s go from each group's first rank to the group's others
//! and to the next group, before they are carried out. The graphs exchange [`ACTIVATIONS`] within a group
//! and pass them on. The last group sends the rows whose logits are wanted to the ranks of the output
//! layer, and each of those sends rank 0 its [`LOGITS`].
//!
//! Rank 0 starts further steps before it takes those, and so all groups work at once. It is at most one
//! step for each group ahead. A group with `n` others after it does a step's output once it has run `n`
//! more steps, which in a full pipeline all groups do at the same time, or else when it is ordered to.
//! So a rank that waits for rank 0 to take its logits has run every step that rank 0 could be waiting
//! for, and the relay has room for all orders that can come meanwhile.

use bytemuck::{Pod, Zeroable, cast_slice, pod_read_unaligned};
use comm::{Comm, Error, Outbox, Rank, Tag};
use cpu_kernels::PAGE_POSITIONS;

use crate::Plan;
use crate::models::Recent;

const ORDER: Tag<u32> = Tag::new(100);
/// For each row, the sender's columns, or as many pairs of an id and its logit as the piece asks for.
pub(super) const LOGITS: Tag<u32> = Tag::new(101);
/// The first of the graph's tags.
pub(super) const ACTIVATIONS: u16 = 102;

/// No step is this short.
const OUTPUT: &[u32] = &[0];
const STOP: &[u32] = &[];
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
    /// How many of the largest logits are wanted in each row. 0 means all.
    pub top_k: u32,
}

/// Each piece, followed by its sequence's page table up to the piece's end, and by a counted list
/// of its cells, as [`RecentCells::extend`](crate::kv_cache::RecentCells::extend) writes it.
pub(crate) struct Step(Vec<u32>);

impl Step {
    /// With room for the longest.
    pub fn new(plan: &Plan) -> Self {
        let cells = match plan.recent() {
            Some(Recent::Window { ring, .. }) => plan.concurrency() * (ring + 2),
            Some(Recent::States { .. }) => 2 * plan.largest_step(),
            None => 0,
        };
        Self(Vec::with_capacity(
            plan.concurrency() * (PIECE_WORDS + plan.pages_of_sequence() + 1) + cells,
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, piece: Piece, pages: &[u32], add_cells: impl FnOnce(&mut Vec<u32>)) {
        self.0.extend_from_slice(cast_slice(&[piece]));
        self.0.extend_from_slice(pages);
        let count_at = self.0.len();
        self.0.push(0);
        add_cells(&mut self.0);
        self.0[count_at] = (self.0.len() - count_at - 1) as u32;
    }

    /// With their pages and their cells.
    pub fn pieces(&self) -> impl Iterator<Item = (Piece, [&[u32]; 2])> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let piece: Piece = pod_read_unaligned(cast_slice(rest.split_off(..PIECE_WORDS)?));
            let pages = ((piece.position + piece.tokens) as usize).div_ceil(PAGE_POSITIONS);
            let (pages, &cells) = (rest.split_off(..pages)?, rest.split_off_first()?);
            Some((piece, [pages, rest.split_off(..cells as usize)?]))
        })
    }
}

pub(super) enum Order {
    /// Run the step that came with it.
    Layers,
    /// Compute the logits of the oldest step that has any.
    Output,
    Stop,
}

/// Takes orders, and passes them on without waiting.
pub(super) struct Relay<'c> {
    comm: &'c Comm,
    source: Rank,
    /// The rest of its group, and then the next group. Only a group's first rank has any.
    outboxes: Vec<Outbox<'c, u32>>,
}

impl<'c> Relay<'c> {
    pub fn new(plan: &Plan<'c>) -> Self {
        let (comm, size, Rank(own)) = (plan.comm, plan.tensor_parallel(), plan.comm.rank());
        let (len, depth) = (Step::new(plan).0.capacity(), plan.groups() + 4);
        let followers = comm.ranks().skip(own + 1).take(if own % size == 0 { size } else { 0 });
        let outboxes = followers.map(|rank| Outbox::new(comm, rank, ORDER, depth, len)).collect();
        Self { comm, source: Rank(own.saturating_sub(1) / size * size), outboxes }
    }

    pub fn receive(&self, step: &mut Step) -> Result<Order, Error> {
        step.0.resize(self.comm.probe(self.source, ORDER)?.len, 0);
        self.comm.receive_into(self.source, ORDER, &mut step.0)?;
        Ok(match &step.0[..] {
            STOP => Order::Stop,
            OUTPUT => Order::Output,
            _ => Order::Layers,
        })
    }

    pub fn order_layers(&mut self, step: &Step) -> Result<(), Error> {
        self.send(&step.0)
    }

    pub fn order_output(&mut self) -> Result<(), Error> {
        self.send(OUTPUT)
    }

    /// Ends the exchange.
    pub fn close(&mut self) -> Result<(), Error> {
        self.send(STOP)?;
        self.outboxes.iter_mut().try_for_each(Outbox::flush)
    }

    fn send(&mut self, words: &[u32]) -> Result<(), Error> {
        self.outboxes.iter_mut().try_for_each(|outbox| outbox.send(words))
    }
}
