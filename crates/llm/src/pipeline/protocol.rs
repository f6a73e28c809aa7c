//! The messages between ranks.
//!
//! For each micro-batch, rank 0 sends every other rank a [`Step`], and each rank then runs its
//! graph once. The graphs pass [`ACTIVATIONS`] from rank to rank. They come back to rank 0 only in
//! a step that has outputs; otherwise it goes straight on to the next step, and so all ranks work
//! at once. [`Step::STOP`] ends the exchange.

use bytemuck::{Pod, Zeroable};
use comm::Tag;

pub(super) const STEP: Tag<Step> = Tag::new(100);
pub(super) const ACTIVATIONS: Tag<f32> = Tag::new(101);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Step {
    /// How many tokens there are. Only rank 0 needs their ids.
    pub tokens: u32,
    /// The place of the first in the sequence. The cache from there on is overwritten.
    pub position: u32,
    /// For how many of the last tokens logits are wanted.
    pub outputs: u32,
}

impl Step {
    pub(super) const STOP: Self = Self { tokens: 0, position: 0, outputs: 0 };
}
